-- Applies a log of changes. Its files may arrive in any order: `version` says which change is later.
--   pramen sql -f sql-examples/cdc.sql --set DATABASE_URL=local:.pramen/examples

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.accounts (id int PRIMARY KEY, plan text, version bigint);

CREATE EXTERNAL TABLE changes STORED AS JSON LOCATION 'sql-examples/changes/' OPTIONS (checkpoint true);

MERGE INTO pg.accounts t
USING (SELECT DISTINCT ON (id) * FROM changes ORDER BY id, version DESC) s ON t.id = s.id
WHEN MATCHED AND s.op = 'delete' THEN DELETE
WHEN MATCHED THEN UPDATE SET plan = s.plan, version = s.version
WHEN NOT MATCHED AND s.op <> 'delete' THEN INSERT VALUES (s.id, s.plan, s.version);

SELECT * FROM pg.accounts ORDER BY id;
