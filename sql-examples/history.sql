-- A type 2 dimension: keeps every version of a row, with the days on which it held.
-- Load the snapshots in the order of their days.
--   pramen sql -f sql-examples/history.sql --set DATABASE_URL=local:.pramen/examples --set day=2030-03-04

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.store_history (
    id int, city text, valid_from date, valid_to date, PRIMARY KEY (id, valid_from)
);

CREATE EXTERNAL TABLE stores STORED AS CSV LOCATION 'sql-examples/stores/' || $day || '.csv';

-- A version that the snapshot lacks has ended, and a row that is no current version starts one.
MERGE INTO pg.store_history t USING stores s
ON t.id = s.id AND t.city IS NOT DISTINCT FROM s.city AND t.valid_to IS NULL
WHEN NOT MATCHED THEN INSERT (id, city, valid_from) VALUES (s.id, s.city, $day)
WHEN NOT MATCHED BY SOURCE AND t.valid_to IS NULL THEN UPDATE SET valid_to = $day;

SELECT * FROM pg.store_history ORDER BY id, valid_from;
