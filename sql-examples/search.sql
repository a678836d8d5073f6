-- Keeps a folder of Markdown, HTML and PDF in step with a pgvector table, and searches it by the index.
-- It needs no key: the model runs in process. The server needs the extension `vector`.
--   pramen sql -f sql-examples/search.sql --set DATABASE_URL=postgresql:///postgres \
--       --set folder=sql-examples/handbook/ --set question='what if my computer is stolen?'

ATTACH $DATABASE_URL AS pg;

CREATE MODEL minilm OPTIONS (provider 'local');

CALL postgres_execute('pg', $$ CREATE EXTENSION IF NOT EXISTS vector $$);
CREATE TABLE IF NOT EXISTS pg.passages (
    path text, position int, body text, embedding vector(384), PRIMARY KEY (path, position)
);
CALL postgres_execute('pg', $$
    CREATE INDEX IF NOT EXISTS passages_by_meaning ON passages USING hnsw (embedding vector_cosine_ops)
$$);
COMMIT;

-- The rows of a file that is edited are replaced, and those of a file that is deleted are removed.
CREATE EXTERNAL TABLE documents STORED AS DOCUMENT LOCATION $folder
    OPTIONS (checkpoint true, on_change 'replace', on_delete 'remove');

-- An edit changes only the chunks near it. The vectors of the others come from the ledger.
INSERT INTO pg.passages (path, position, body, embedding)
SELECT path, position, body, ai.embed(body)
FROM documents, unnest(ai.chunk(text, size => 600)) WITH ORDINALITY AS chunk (body, position);
COMMIT;

SELECT path, position, body
FROM pg.passages
ORDER BY embedding <=> ai.embed($question)
LIMIT 3;
