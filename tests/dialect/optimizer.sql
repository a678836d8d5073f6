CREATE TABLE a AS SELECT * FROM (VALUES (1, 10), (2, 20), (NULL, 30)) v (id, g);
CREATE TABLE b AS SELECT * FROM (VALUES (1, 5), (NULL, 20), (5, 50)) v (id, g);
CREATE TABLE c AS SELECT * FROM (VALUES (1, 1), (1, 2), (1, 2), (2, 0), (3, NULL), (NULL, 7)) v (id, n);
CREATE TABLE nothing AS SELECT * FROM a WHERE g < 0;

-- NULL is not false.
SELECT id IN (1, 2, 3, 4) AND id IN (5, 6, 7, 8), id NOT IN (1, 2) OR id NOT IN (3, 4) FROM a;
SELECT g FROM a WHERE NOT ((id = 1 OR id = 2) AND (id = 3 OR id = 4));
SELECT g FROM a WHERE id IN (1, 2) AND id NOT IN (2, NULL);
SELECT g FROM (SELECT *, NULL::int AS k FROM a) s WHERE g > k AND g > 5;
SELECT g FROM (SELECT *, 10 AS k FROM a) s WHERE g = 10 AND k = g;

-- A cast that rounds stays in a comparison.
SELECT d FROM (VALUES (1.2345::numeric(12, 4)), (2)) v (d) WHERE CAST(d AS numeric(12, 2)) = 1.23;

-- A condition guards those after it.
SELECT n FROM c WHERE n <> 0 AND 10 / n > 1;
SELECT n FROM c WHERE n = 0 OR 10 / n > 1;
SELECT * FROM (SELECT 10 / n AS q FROM c WHERE n <> 0) s WHERE q > 1;
SELECT CASE WHEN n <> 0 THEN 10 / n > 1 ELSE false END FROM c;

-- A filter above a total, or on a random value, is not moved beneath it.
SELECT * FROM (SELECT count(*), 1 AS k FROM a) s WHERE k = 2;
SELECT count(*) FROM a HAVING (SELECT max(g) FROM b) < 0;
SELECT count(*) FROM (SELECT random() < 0.5 AS k FROM generate_series(1, 200) GROUP BY 1) s WHERE k;
SELECT count(*) BETWEEN 1 AND 999 FROM (SELECT 1) s, generate_series(1, 1000) WHERE random() < 0.5;

-- The columns of a GROUP BY are no key once rows are repeated.
SELECT DISTINCT id FROM (SELECT id, unnest(array_agg(n)) FROM c GROUP BY id) s;
SELECT count(*) FROM (SELECT DISTINCT id, u FROM (SELECT id, unnest(array_agg(n)) u FROM c GROUP BY id) s) t;
SELECT id, u FROM (SELECT id, unnest(array_agg(n)) u FROM c GROUP BY id) s ORDER BY id, u DESC;
SELECT DISTINCT s.id FROM c LEFT JOIN (SELECT id FROM b GROUP BY id) s ON s.id = c.id;

-- An ordered subquery keeps its order.
SELECT * FROM (SELECT g FROM a ORDER BY g DESC) x LIMIT 2;
SELECT * FROM (SELECT id, n FROM c ORDER BY n DESC) x WHERE id > 0 LIMIT 2;
SELECT array_agg(g), string_agg(g::text, ',') FROM (SELECT g FROM a ORDER BY id DESC) x;
SELECT id, array_agg(n) FROM (SELECT * FROM c ORDER BY n DESC) x GROUP BY id;
SELECT g, row_number() OVER () FROM (SELECT g FROM a ORDER BY g DESC) x;

-- A limit loses no group and no row of a frame.
SELECT id, max(n) FROM c GROUP BY id ORDER BY max(n) DESC LIMIT 1;
SELECT g, lead(g, 2) OVER (ORDER BY g), count(*) OVER () FROM a ORDER BY g LIMIT 1;

-- What is known of a step's rows does not hold above an OFFSET, an outer join or a ROLLUP.
CREATE TABLE pairs AS SELECT n, n * 7 % 5 AS m, 'v' || n % 3 AS v FROM generate_series(1, 9) n;
SELECT n FROM (SELECT n FROM pairs ORDER BY m, n OFFSET 3) s ORDER BY n DESC;
SELECT a.n, found FROM pairs a LEFT JOIN (SELECT m, true AS found FROM pairs WHERE n < 4) b ON a.n = b.m ORDER BY found DESC, a.n;
SELECT b.v, count(*) FROM pairs a LEFT JOIN pairs b ON a.n = b.m AND b.v = 'v1' GROUP BY b.v ORDER BY b.v;
-- Before version 18, PostgreSQL itself takes `m` for a constant here.
-- gives: ∅ | 2
-- gives: 1 | 2
SELECT m, count(*) FROM pairs WHERE m = 1 GROUP BY ROLLUP (m) ORDER BY m NULLS FIRST;
SELECT m, row_number() OVER (PARTITION BY m ORDER BY m) FROM pairs WHERE coalesce(m, 2) = m;

-- A condition stays with its own table, although another has a column of that name.
SELECT a.n, b.n, c.n FROM pairs a LEFT JOIN pairs b ON a.m = b.n FULL JOIN pairs c ON a.v = c.v WHERE c.n > 4 AND b.v ~ '1';

-- Each item of a list is computed for each row.
SELECT n, n NOT IN (1, 2.5, CASE WHEN m > 2 THEN 3 END), n IN ((SELECT min(n) FROM pairs), m), n IN ((SELECT m FROM pairs)) FROM pairs;

-- Two keys of a join may print alike.
SELECT a.n FROM pairs a JOIN (SELECT n::float8 AS f, n / 1.0 AS q FROM pairs) b ON a.n = b.f AND a.n = b.q;
