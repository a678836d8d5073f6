-- A load that can be taken back. Run it with a wrong rate, find it, and undo it:
--
--   export DATABASE_URL=local:.pramen/pg
--   pramen sql -f sql-examples/rollback.sql --set rate=1.1
--   pramen sql -f sql-examples/rollback.sql --set rate=11
--   pramen runs
--   pramen rollback RUN_ID

ATTACH $DATABASE_URL AS pg;
SET pramen.rollback = true;

CREATE TABLE IF NOT EXISTS pg.prices (item text PRIMARY KEY, dollars numeric(8, 2));

INSERT OR REPLACE INTO pg.prices
SELECT item, euros * $rate::DECIMAL(8, 4)
FROM (VALUES ('bolt', 0.20), ('nut', 0.10)) AS list (item, euros);

SELECT * FROM pg.prices ORDER BY item;
