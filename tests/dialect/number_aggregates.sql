CREATE TABLE sales AS SELECT id, shop, units::smallint AS small, units::integer,
  units * 1000000000000 AS big,
  price::numeric(12, 2) AS price, price::numeric(34, 4) AS long, price::numeric AS exact,
  price::real AS single, price::float8 AS wide
  FROM (VALUES (1, 'a', 3, '1.5'), (2, 'a', 3, '1.50'), (3, 'a', -8, '20.25'), (4, 'b', 5, '7'),
    (5, 'a', NULL, NULL), (6, 'c', NULL, NULL), (7, 'a', 40, '-0.125'))
  AS v (id, shop, units, price);
CREATE TABLE spikes AS SELECT id, x::float8 AS wide, x::numeric AS exact FROM (VALUES
  (1, '1e30'), (2, '1.125'), (3, '2'), (4, 'NaN'), (5, '3'), (6, 'inf'), (7, '-inf'), (8, '4'),
  (9, '5')) AS v (id, x);

SELECT shop, sum(small), sum(units), sum(big), sum(price), sum(long), sum(exact)::text, sum(single),
  sum(wide), sum(1) FROM sales GROUP BY shop;
SELECT shop, avg(small)::text, avg(big)::text, avg(price)::text, avg(long)::text, avg(exact)::text,
  avg(single), avg(wide) FROM sales GROUP BY shop;
SELECT shop, var_pop(units)::text, var_samp(price)::text, variance(exact)::text,
  stddev(big)::text, stddev_pop(price)::text, stddev_samp(small)::text FROM sales GROUP BY shop;
SELECT shop, var_pop(wide), var_samp(single), stddev_pop(wide), stddev(wide)
  FROM sales GROUP BY shop;
SELECT pg_typeof(sum(units)), pg_typeof(sum(big)), pg_typeof(sum(single)), pg_typeof(avg(units)),
  pg_typeof(avg(single)), pg_typeof(stddev(units)) FROM sales;
SELECT sum(units), sum(exact), avg(price), avg(wide), stddev(units) FROM sales WHERE id > 100;

-- A sum of bigints does not wrap around.
SELECT sum(9223372036854775807 - id) FROM sales;
-- refused: more than 38 digits
SELECT sum((9e37 + id)::numeric(38, 0)) FROM sales;

SELECT sum(DISTINCT units), sum(DISTINCT long), sum(DISTINCT exact) = 28.625, sum(DISTINCT wide),
  avg(DISTINCT price), avg(DISTINCT wide), variance(DISTINCT units) FROM sales;
SELECT shop, sum(long) FILTER (WHERE id > 1), avg(wide) FILTER (WHERE id > 1),
  stddev(units) FILTER (WHERE id > 1) FROM sales GROUP BY shop;

-- A value leaves no mark on a frame that it has left.
SELECT id, sum(wide) OVER pair, avg(wide) OVER pair, sum(exact) OVER pair, var_pop(wide) OVER pair,
  var_pop(exact) OVER pair FROM spikes WINDOW pair AS (ORDER BY id ROWS 1 PRECEDING);
SELECT id, sum(units) OVER later, sum(long) OVER later, avg(price) OVER later,
  sum(wide) OVER (ORDER BY id) FROM sales
  WINDOW later AS (ORDER BY id ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING);
