-- Splits nested JSON into a parent and a child table. Both get each file in the same commit.
--   pramen sql -f sql-examples/nested.sql --set DATABASE_URL=local:.pramen/examples

ATTACH $DATABASE_URL AS pg;

CREATE TABLE IF NOT EXISTS pg.orders (id int PRIMARY KEY, customer text);
CREATE TABLE IF NOT EXISTS pg.order_lines (
    order_id int REFERENCES pg.orders, line int, sku text, quantity int, PRIMARY KEY (order_id, line)
);

CREATE EXTERNAL TABLE orders (id INT, customer JSONB, lines JSONB)
    STORED AS JSON LOCATION 'sql-examples/data/orders.jsonl' OPTIONS (checkpoint true);

INSERT INTO pg.orders SELECT id, customer ->> 'name' FROM orders;

INSERT INTO pg.order_lines
SELECT o.id, l.line, l.item ->> 'sku', (l.item ->> 'quantity')::int
FROM orders o, jsonb_array_elements(o.lines) WITH ORDINALITY AS l (item, line);

SELECT * FROM pg.order_lines ORDER BY order_id, line;
