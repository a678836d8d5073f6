CREATE TABLE sales AS SELECT * FROM (VALUES
  (1, 'north', 3, 2.50::numeric(6,2), 1.5::float8, 'pear', true, date '2024-03-01'),
  (2, 'north', 5, 0.75, -0.5, 'apple', false, date '2024-01-15'),
  (3, 'north', 3, NULL, 4.0, NULL, NULL, NULL),
  (4, 'south', NULL, 9.00, NULL, 'fig', true, date '2023-12-31'),
  (5, 'south', 12, 9.00, 8.25, 'fig', true, date '2024-02-29'),
  (6, 'west', NULL, NULL, NULL, NULL, NULL, NULL),
  (7, NULL, -6, 1.10, 2.0, '', false, date '2024-01-15')
) AS v (id, region, units, price, weight, item, is_paid, sold_on);
-- Values that are equal though they are written differently, and floats at the edges.
CREATE TABLE twins AS SELECT id, n::numeric AS n, i::interval AS i, f::float8 AS f FROM (VALUES
  (1, '1.0', '1 day', '0'), (2, '1.00', '24 hours', '-0'), (3, '10', '1 mon', 'NaN'),
  (4, '9.5', '29 days', '-Infinity'), (5, NULL, NULL, NULL), (6, '-2', '-1 hour', 'Infinity')
) AS v (id, n, i, f);

-- count
SELECT count(*), count(units), count(item), count(NULL), count('x'), count(DISTINCT units) FROM sales;
SELECT region, count(*), count(price), count(DISTINCT price), count(*) FILTER (WHERE is_paid) FROM sales GROUP BY region;
SELECT count(*), count(DISTINCT item) FROM sales WHERE id < 0;
SELECT count(DISTINCT n), count(DISTINCT i), count(DISTINCT f) FROM twins;
SELECT count(DISTINCT (region, units)), count(DISTINCT units) FILTER (WHERE id > 2) FROM sales;
-- gives: 3
SELECT count(DISTINCT region, units) FROM sales;

-- min and max order as comparisons do.
SELECT min(units), max(units), min(price), max(price), min(item), max(item), min(sold_on), max(sold_on) FROM sales;
SELECT region, min(weight), max(weight::real), min(item), max(price) FILTER (WHERE id < 5) FROM sales GROUP BY region;
SELECT min(n), max(n), min(i), max(i), min(f), max(f) FROM twins;
SELECT id % 2, min(n), max(i), min(f), max(f), max(n) FILTER (WHERE id < 3) FROM twins GROUP BY 1;
SELECT id, min(f), max(f), min(n) FROM twins GROUP BY id;
SELECT min(n), max(i), max(f) FROM twins WHERE id > 9;
SELECT min(ARRAY[units, id]), max(ARRAY[units, id]), max(item::char(6)) FROM sales;
SELECT max('b'), min(NULL), pg_typeof(max(item::varchar(9))), pg_typeof(min(weight::real)) FROM sales;
-- gives: f | t
SELECT min(is_paid), max(is_paid) FROM sales;

-- Booleans and bits
SELECT region, bool_and(is_paid), bool_or(is_paid), every(units > 0) FROM sales GROUP BY region;
SELECT bool_and(is_paid), bool_or(is_paid), bit_and(units) FROM sales WHERE false;
SELECT region, bit_and(units), bit_or(units::smallint), bit_xor(units::bigint), bit_xor(DISTINCT units) FROM sales GROUP BY region;
SELECT bit_and(units), bit_or(units), bit_xor(units), bit_xor(DISTINCT units) FROM sales;
-- gives: fig
SELECT any_value(item) FROM sales WHERE id IN (3, 4, 5);

-- array_agg keeps NULLs, and each call has an order of its own.
SELECT array_agg(units ORDER BY id), array_agg(units ORDER BY id DESC), array_agg(item ORDER BY item NULLS FIRST) FROM sales;
SELECT region, array_agg(id ORDER BY price DESC NULLS LAST, id), array_agg(DISTINCT units) FROM sales GROUP BY region;
SELECT region, array_agg(item ORDER BY id) FILTER (WHERE is_paid) FROM sales GROUP BY region;
SELECT array_agg(DISTINCT units ORDER BY units DESC) FILTER (WHERE id > 1) FROM sales;
SELECT array_agg(id), array_agg(id ORDER BY id) FROM sales WHERE id < 0;
SELECT array_agg(id ORDER BY n, id), array_agg(id ORDER BY i DESC, id), array_agg(id ORDER BY f, id) FROM twins;
SELECT cardinality(array_agg(DISTINCT n)), cardinality(array_agg(DISTINCT i)) FROM twins;
SELECT array_agg(ARRAY[id, units] ORDER BY id), array_agg((id, item) ORDER BY id) FROM sales;
-- fails
SELECT array_agg(CASE WHEN id = 1 THEN ARRAY[1] ELSE ARRAY[1, 2] END) FROM sales;
-- fails
SELECT array_agg(DISTINCT units ORDER BY id) FROM sales;

-- string_agg puts a row's delimiter before its value.
SELECT string_agg(item, ', ' ORDER BY id), string_agg(DISTINCT item, '|'), string_agg(item, NULL ORDER BY id DESC) FROM sales;
SELECT region, string_agg(item, '-' ORDER BY item), string_agg(item, id::text ORDER BY id) FROM sales GROUP BY region;
SELECT string_agg(item, region ORDER BY id), string_agg(item::bytea, '\x00' ORDER BY id) FROM sales;
SELECT string_agg(DISTINCT item, ',' ORDER BY item DESC) FILTER (WHERE id < 7) FROM sales;
SELECT string_agg(item, ',') FROM sales WHERE item IS NULL;

-- The statistics of two variables skip a pair with a NULL.
SELECT corr(weight, units), covar_pop(weight, units), covar_samp(weight, units), regr_count(weight, units) FROM sales;
SELECT region, regr_avgx(weight, units), regr_avgy(weight, units), regr_sxx(weight, units), regr_syy(weight, units), regr_sxy(weight, units) FROM sales GROUP BY region;
SELECT region, regr_slope(weight, units), regr_intercept(weight, units), regr_r2(weight, units), corr(weight, units), covar_samp(weight, units) FROM sales GROUP BY region;
SELECT regr_r2(1, id), corr(1, id), regr_slope(id, 1), regr_count(DISTINCT units, 1) FROM sales;
SELECT id, covar_pop(f, id), regr_sxx(f, id), regr_avgy(f, id) FROM twins GROUP BY id;

-- Percentiles and mode
SELECT percentile_cont(0.3) WITHIN GROUP (ORDER BY units), percentile_cont(0.3) WITHIN GROUP (ORDER BY price DESC) FROM sales;
SELECT region, percentile_cont(0.5) WITHIN GROUP (ORDER BY weight), percentile_disc(0.5) WITHIN GROUP (ORDER BY item) FROM sales GROUP BY region;
SELECT region, percentile_cont(ARRAY[0, 0.25, NULL, 1]) WITHIN GROUP (ORDER BY units), percentile_disc(ARRAY[1, 0]) WITHIN GROUP (ORDER BY sold_on) FROM sales GROUP BY region;
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY i), percentile_disc(0.7) WITHIN GROUP (ORDER BY n) FROM twins;
SELECT percentile_disc(NULL::float8) WITHIN GROUP (ORDER BY id), percentile_disc(0.5) WITHIN GROUP (ORDER BY id) FILTER (WHERE is_paid) FROM sales;
SELECT p, percentile_cont(p) WITHIN GROUP (ORDER BY id) FROM sales, (VALUES (0.1), (0.75)) AS v (p) GROUP BY p;
SELECT region, mode() WITHIN GROUP (ORDER BY units), mode() WITHIN GROUP (ORDER BY item DESC) FROM sales GROUP BY region;
SELECT mode() WITHIN GROUP (ORDER BY n) = 1 FROM twins;
-- fails
SELECT percentile_cont(1.5) WITHIN GROUP (ORDER BY id) FROM sales;
-- gives: 4
SELECT percentile_cont(id, 0.5) FROM sales;

-- The rank that a row would have
SELECT rank(4) WITHIN GROUP (ORDER BY units), dense_rank(4) WITHIN GROUP (ORDER BY units), percent_rank(3) WITHIN GROUP (ORDER BY units), cume_dist(3) WITHIN GROUP (ORDER BY units) FROM sales;
SELECT region, rank('fig', 5) WITHIN GROUP (ORDER BY item DESC, id), dense_rank(NULL) WITHIN GROUP (ORDER BY price) FROM sales GROUP BY region;
SELECT rank(1) WITHIN GROUP (ORDER BY id), percent_rank(1) WITHIN GROUP (ORDER BY id), cume_dist(1) WITHIN GROUP (ORDER BY id) FROM sales WHERE false;

-- Without OVER, these pick from a group.
-- gives: pear | 7 | 2
SELECT first_value(item ORDER BY id), last_value(id ORDER BY id), nth_value(id, 2 ORDER BY id) FROM sales;

-- gives: 7 | 1 | 6
SELECT first_value(id ORDER BY id DESC, id), last_value(id ORDER BY 1, id DESC), nth_value(id, -2 ORDER BY id) FROM sales;
-- gives: north | 3 | 2
SELECT region, first_value(id ORDER BY region, id DESC), last_value(id ORDER BY units) FROM sales WHERE id < 4 GROUP BY region;

-- The aggregates that only DataFusion has take the same clauses.
-- gives: 3 | 4 | 5
SELECT median(units)::int, median(DISTINCT units)::int, approx_distinct(item) + 1 FROM sales;
-- gives: 1 | 1
-- gives: 2 | 2
-- gives: 3 | 2
SELECT median(id * 2) OVER (ORDER BY id ROWS CURRENT ROW)::int / 2, count(DISTINCT units) OVER (ORDER BY id ROWS 1 PRECEDING) FROM sales WHERE id < 4 ORDER BY id;

-- A sorted subquery gives its order to the calls that have none.
SELECT array_agg(id), string_agg(item, ','), count(*) FROM (SELECT id, item FROM sales ORDER BY price DESC, id DESC) AS q;
SELECT region, array_agg(id) FROM (SELECT * FROM sales ORDER BY -id LIMIT 5) AS q (id) WHERE id > 3 GROUP BY region;
WITH q AS (SELECT DISTINCT ON (region) id FROM sales ORDER BY region DESC, id) SELECT array_agg(id) FROM q;
SELECT id, row_number() OVER (), rank() OVER (), lag(id) OVER (), array_agg(id) OVER () FROM (SELECT id FROM sales ORDER BY weight, id) AS q;
SELECT ARRAY(SELECT id FROM sales ORDER BY id DESC LIMIT 3);

-- More rows than a batch holds
SELECT sum(length(s)), min(s), sum(a[2]), sum(d) FROM (SELECT string_agg(n::text, ',' ORDER BY n DESC) AS s, array_agg(n ORDER BY n) AS a, sum(DISTINCT n % 7) AS d FROM generate_series(1, 100000) AS g (n) GROUP BY n % 9001) AS q;
SELECT sum(DISTINCT n % 1000), array_agg(DISTINCT n % 3) FROM generate_series(1, 200000) AS g (n);

-- Grouping sets
SELECT region, is_paid, count(*), grouping(region, is_paid), grouping(is_paid) FROM sales GROUP BY ROLLUP (region, is_paid);
SELECT region, units, max(id) FROM sales GROUP BY CUBE (region, units) HAVING grouping(region) = 1;
SELECT region, count(*) FROM sales GROUP BY GROUPING SETS (region, region, (), ());
-- refused: GROUP BY DISTINCT
SELECT region, count(*) FROM sales GROUP BY DISTINCT ROLLUP (region), ROLLUP (region);
SELECT region, count(*), array_agg(id) FROM sales WHERE id < 0 GROUP BY GROUPING SETS (region, (), ());
SELECT count(*) FROM sales GROUP BY GROUPING SETS ((), ());
SELECT region, item, units, count(*) FROM sales GROUP BY region, ROLLUP ((item, units));
SELECT region, item, count(*) FROM sales GROUP BY GROUPING SETS (ROLLUP (region), CUBE (item));
SELECT units + 1, coalesce(region, 'all'), count(DISTINCT item) FROM sales GROUP BY ROLLUP (units + 1, region);
SELECT n = 1, i IS NULL, count(*), grouping(n, i) FROM twins GROUP BY CUBE (n, i);
SELECT region, count(*) FROM sales GROUP BY ROLLUP (region) HAVING region IS NULL;
SELECT count(*) FROM sales WHERE id < 0 GROUP BY ();
SELECT count(*) FROM sales WHERE id < 0 GROUP BY 1 + 1;
SELECT 1 FROM sales WHERE id < 0 HAVING true;
SELECT count(*) FROM sales HAVING false;
SELECT region, count(*) FROM sales GROUP BY ROLLUP (region) HAVING 1 = 0;
SELECT region, item, count(*) FROM sales GROUP BY ((region, (item)));
SELECT id, count(*) FROM (SELECT DISTINCT id FROM sales) AS q GROUP BY GROUPING SETS (id, id, ());
SELECT DISTINCT n IS NULL FROM (SELECT count(*) AS n FROM sales GROUP BY region) AS q GROUP BY ROLLUP (n);
SELECT * FROM (SELECT region, count(*) FROM sales GROUP BY ROLLUP (region)) AS q WHERE region IS NULL;
SELECT DISTINCT region FROM sales GROUP BY GROUPING SETS (region, region, ());
-- refused: twice
SELECT region AS a, region AS b FROM sales GROUP BY a, ROLLUP (b);

SELECT num_nulls(1, NULL, 'a'), num_nonnulls(1, NULL, 'a');
