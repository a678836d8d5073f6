-- Copies the new and changed rows of `customers` from another database.
--   pramen sql -f sql-examples/copy.sql --set SOURCE_URL=... --set DATABASE_URL=...

ATTACH $SOURCE_URL AS app;
ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.customers (id int PRIMARY KEY, name text, updated_at timestamptz);

-- The source's server is given the bound, and sends only those rows. The last hour is read again, for
-- transactions that committed late; rows that are the same are not rewritten.
INSERT OR REPLACE INTO pg.customers
SELECT id, name, updated_at FROM app.customers
WHERE updated_at > (SELECT coalesce(max(updated_at), '1970-01-01') - INTERVAL '1 hour' FROM pg.customers);
