CREATE TABLE readings AS SELECT id::int AS id, site, level::int AS level, amount::numeric(6,2) AS amount, f::float8 AS f, at::timestamp AS at, tag FROM (VALUES
  (1, 'a', 10, 1.50, '1e20', '2024-01-31 08:00', 'x'),
  (2, 'a', 10, 2.25, '1', '2024-02-29 08:00', NULL),
  (3, 'a', 12, NULL, 'Infinity', '2024-03-01 09:30', 'y'),
  (4, 'a', NULL, 4.00, '2', NULL, 'z'),
  (5, 'b', 15, 4.00, 'NaN', '2024-03-31 00:00', NULL),
  (6, 'b', NULL, -1.00, '3', '2024-03-02 09:30', 'w'),
  (7, 'b', -3, 0.10, NULL, '2024-03-02 10:00', 'v'),
  (8, NULL, 11, 2.00, '0.5', NULL, 'u')
) AS v (id, site, level, amount, f, at, tag);

-- Numbers and ranks
SELECT id, row_number() OVER (ORDER BY id DESC) - 9, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w FROM readings WINDOW w AS (ORDER BY level);
SELECT id, rank() OVER (PARTITION BY site ORDER BY f DESC), rank() OVER (), cume_dist() OVER (), percent_rank() OVER (PARTITION BY site) FROM readings;
SELECT id, ntile(3) OVER (ORDER BY id), ntile(20) OVER (ORDER BY id), ntile(NULL) OVER (ORDER BY id), ntile(id) OVER (PARTITION BY site ORDER BY id) FROM readings;
SELECT pg_typeof(row_number() OVER ()), pg_typeof(ntile(2) OVER ());
-- fails
SELECT ntile(0) OVER () FROM readings;
-- fails
SELECT row_number() FROM readings;

-- Neighbours
SELECT id, lag(tag) OVER w, lead(tag, 2) OVER w, lag(level, -1, 0) OVER w, lead(level, 0) OVER w, lag(level, NULL) OVER w FROM readings WINDOW w AS (PARTITION BY site ORDER BY id);
SELECT id, lag(id, id % 3) OVER w, lead(level, level - 10, -id) OVER w, lag(level, 1, 0.5) OVER w + 0.0, lead(tag, 1, 'end') OVER w FROM readings WINDOW w AS (ORDER BY id);
SELECT id, first_value(tag) OVER w, last_value(tag) OVER w, nth_value(tag, 2) OVER w, nth_value(id, id % 2 + 1) OVER w FROM readings WINDOW w AS (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING);
-- fails
SELECT nth_value(id, 0) OVER (ORDER BY id) FROM readings;
-- gives: ∅
-- gives: x
-- gives: x
SELECT lag(tag) IGNORE NULLS OVER (ORDER BY id) FROM readings WHERE id < 4 ORDER BY id;

-- A frame forgets the rows that have left it, whatever their values.
SELECT id, sum(f) OVER w, avg(f) OVER w, min(f) OVER w, max(tag) OVER w, bit_xor(level) OVER w, bool_and(level > 10) OVER w FROM readings WINDOW w AS (ORDER BY id ROWS 1 PRECEDING);
SELECT id, array_agg(id) OVER w, string_agg(tag, '') OVER w, corr(id, level) OVER w, count(*) FILTER (WHERE level > 10) OVER w FROM readings WINDOW w AS (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING);
SELECT id, array_agg(id) OVER (ORDER BY id), array_agg(id) OVER (ORDER BY id DESC) FROM readings;
SELECT sum(s), sum(a[1]), sum(a[300]) FROM (SELECT sum(n::float8) OVER w AS s, array_agg(n) OVER w AS a FROM generate_series(1, 1000) AS g (n) WINDOW w AS (ORDER BY n ROWS 400 PRECEDING)) AS q;

-- Frames of rows and of groups, some of them empty
SELECT id, sum(level) OVER (ORDER BY id ROWS BETWEEN 3 PRECEDING AND 1 + 1 PRECEDING), count(*) OVER (ORDER BY id ROWS BETWEEN 2 FOLLOWING AND 9223372036854775807 FOLLOWING) FROM readings WHERE id < 0;
SELECT id, sum(level) OVER (ORDER BY id ROWS BETWEEN 3 PRECEDING AND 2 PRECEDING), count(*) OVER (ORDER BY id ROWS BETWEEN 2 FOLLOWING AND 9000000000 FOLLOWING) FROM readings;
SELECT id, count(*) OVER w, sum(id) OVER w, first_value(id) OVER w FROM readings WINDOW w AS (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 3 PRECEDING);
SELECT id, sum(id) OVER (ORDER BY level GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING), sum(id) OVER (ORDER BY level DESC GROUPS BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM readings;
-- fails
SELECT sum(id) OVER (ORDER BY id ROWS -1 PRECEDING) FROM readings;
-- fails
SELECT sum(id) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 1 PRECEDING) FROM readings;

-- Peers of any type
SELECT id, sum(id) OVER (ORDER BY amount / 3), sum(id) OVER (ORDER BY at - timestamp '2024-01-01'), sum(id) OVER (ORDER BY at::time), sum(id) OVER (ORDER BY tag::bytea DESC), sum(id) OVER (ORDER BY ARRAY[level]) FROM readings;

-- Ranges of every type that has them
SELECT id, sum(id) OVER (ORDER BY level RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING), sum(id) OVER (ORDER BY level DESC RANGE BETWEEN 5 PRECEDING AND 1 PRECEDING) FROM readings;
SELECT id, sum(id) OVER (ORDER BY level::bigint RANGE BETWEEN CURRENT ROW AND 9223372036854775807 FOLLOWING), sum(id) OVER (ORDER BY level::smallint NULLS FIRST RANGE 40000 PRECEDING) FROM readings;
SELECT id, sum(id) OVER (ORDER BY amount RANGE BETWEEN 0.755 PRECEDING AND 2 FOLLOWING), sum(id) OVER (ORDER BY amount / 4 RANGE 0.5 PRECEDING) FROM readings;
SELECT id, sum(id) OVER (ORDER BY f RANGE BETWEEN 1 PRECEDING AND 1.5 FOLLOWING), sum(id) OVER (ORDER BY f::real DESC RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING) FROM readings;
SELECT id, sum(id) OVER (ORDER BY at RANGE '1 month' PRECEDING), sum(id) OVER (ORDER BY at::date RANGE BETWEEN interval '36 hours' PRECEDING AND '1 day' FOLLOWING), sum(id) OVER (ORDER BY at::timestamptz DESC RANGE '1 day' PRECEDING) FROM readings;
SELECT id, sum(id) OVER (ORDER BY at::time RANGE BETWEEN '90 minutes' PRECEDING AND '20 hours' FOLLOWING), sum(id) OVER (ORDER BY at - timestamp '2024-01-01' RANGE '1 month' PRECEDING) FROM readings;
-- fails
SELECT sum(id) OVER (ORDER BY tag RANGE 1 PRECEDING) FROM readings;
-- fails
SELECT sum(id) OVER (ORDER BY id, level RANGE 1 PRECEDING) FROM readings;
-- refused: ends before it starts
SELECT sum(id) OVER (ORDER BY id RANGE BETWEEN 1 PRECEDING AND 2 PRECEDING) FROM readings;

SELECT id, sum(id) OVER (ORDER BY amount RANGE '0.5' PRECEDING), sum(id) OVER (ORDER BY at RANGE '2 days'::interval PRECEDING) FROM readings;

-- Constants and repeats in a window
SELECT id, count(*) OVER (ORDER BY 1), rank() OVER (PARTITION BY 'x' ORDER BY NULL), count(*) OVER (PARTITION BY site, site ORDER BY site, level, level DESC) FROM readings;
SELECT id, count(*) OVER (ORDER BY 2 RANGE 1 PRECEDING), count(*) OVER (RANGE CURRENT ROW), count(*) OVER (PARTITION BY level ORDER BY level RANGE BETWEEN 1 FOLLOWING AND 2 FOLLOWING) FROM readings;

-- Named windows, and windows over groups
SELECT id, sum(id) OVER (by_site ORDER BY id), sum(id) OVER (ordered ROWS 1 PRECEDING), count(*) OVER by_site FROM readings WINDOW by_site AS (PARTITION BY site), ordered AS (by_site ORDER BY id DESC);
SELECT site, sum(sum(level)) OVER (ORDER BY site), rank() OVER (ORDER BY count(*) DESC) FROM readings GROUP BY site;
SELECT id, lead(id) OVER (ORDER BY id), last_value(id) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 3 FOLLOWING), count(*) OVER () FROM readings ORDER BY id LIMIT 2;

-- A partition may go on over several batches.
SELECT k, count(*), max(r), sum(r * n) FROM (SELECT n, nullif(n / 9000, 1) AS k, row_number() OVER (PARTITION BY nullif(n / 9000, 1) ORDER BY n) AS r FROM generate_series(1, 30000) n) s GROUP BY k;
SELECT count(*), sum(n) FROM (SELECT DISTINCT ON (n % 7001) n FROM generate_series(1, 30000) n ORDER BY n % 7001, n DESC) s;
