-- Reads typed fields out of free text. An invoice that the model cannot read goes to pramen.rejects.
--   pramen sql -f sql-examples/extract.sql --set DATABASE_URL=local:.pramen/examples \
--       --set endpoint=http://127.0.0.1:8080/v1 --set model=qwen3

ATTACH $DATABASE_URL AS pg;

CREATE MODEL reader OPTIONS (provider 'openai-compat', endpoint $endpoint, model $model, max_output_tokens 200);

CREATE TABLE IF NOT EXISTS pg.invoices (id bigint PRIMARY KEY, supplier text, total numeric(12,2), due date);
COMMIT;

INSERT OR REPLACE INTO pg.invoices BY NAME
SELECT id, fields.supplier AS supplier, fields.total AS total, fields.due AS due
FROM (
    SELECT id, ai.extract(text, 'supplier TEXT, total DECIMAL(12,2), due DATE', on_error => 'reject') AS fields
    FROM 'sql-examples/data/invoices.jsonl'
);

SELECT * FROM pg.invoices ORDER BY id;
