-- Keeps a table in step with a supplier's list. Rows that have not changed are not rewritten.
--   pramen sql -f sql-examples/sync.sql --set DATABASE_URL=local:.pramen/examples

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.products (sku text PRIMARY KEY, name text NOT NULL, price numeric(8,2));

CREATE EXTERNAL TABLE list STORED AS CSV LOCATION 'sql-examples/data/products.csv';

INSERT OR REPLACE INTO pg.products BY NAME SELECT sku, name, price FROM list WHERE discontinued = 'no';

DELETE FROM pg.products WHERE sku IN (SELECT sku FROM list WHERE discontinued = 'yes');

-- If this fails, nothing above is committed.
ASSERT (SELECT min(price) FROM pg.products) > 0 AS 'every product has a price';

SELECT * FROM pg.products ORDER BY sku;
