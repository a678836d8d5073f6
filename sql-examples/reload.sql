-- Loads one day again, in place of the rows that it has.
--   pramen sql -f sql-examples/reload.sql --set DATABASE_URL=local:.pramen/examples --set day=2030-03-04

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.stores_by_day (day date, id int, city text);

CREATE EXTERNAL TABLE stores STORED AS CSV LOCATION 'sql-examples/stores/' || $day || '.csv';

-- The two commit together, so no reader finds the day empty.
DELETE FROM pg.stores_by_day WHERE day = $day;
INSERT INTO pg.stores_by_day SELECT $day::date, id, city FROM stores;

SELECT day, count(*) FROM pg.stores_by_day GROUP BY day ORDER BY day;
