-- Makes a table equal to a full snapshot. An empty snapshot, or one with a bad row, deletes nothing.
--   pramen sql -f sql-examples/snapshot.sql --set DATABASE_URL=local:.pramen/examples --set day=2030-03-04

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.stores (id int PRIMARY KEY, city text);

MERGE INTO pg.stores t USING 'sql-examples/stores/' || $day || '.csv' s ON t.id = s.id
WHEN MATCHED THEN UPDATE SET city = s.city
WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.city)
WHEN NOT MATCHED BY SOURCE THEN DELETE;

SELECT * FROM pg.stores ORDER BY id;
