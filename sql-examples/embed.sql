-- Embeds tickets into pgvector with a model that runs in process, and finds the nearest to a question.
-- The server needs the extension `vector`.
--   pramen sql -f sql-examples/embed.sql --set DATABASE_URL=postgresql:///postgres

ATTACH $DATABASE_URL AS pg;

CREATE MODEL minilm OPTIONS (provider 'local');

CALL postgres_execute('pg', $$ CREATE EXTENSION IF NOT EXISTS vector $$);
CREATE TABLE IF NOT EXISTS pg.ticket_vectors (id bigint PRIMARY KEY, body text, embedding vector(384));
COMMIT;

CREATE EXTERNAL TABLE tickets STORED AS CSV LOCATION 'sql-examples/tickets/' OPTIONS (checkpoint true);

INSERT INTO pg.ticket_vectors SELECT id, body, ai.embed(body) FROM tickets;
COMMIT;

SELECT id, body
FROM pg.ticket_vectors
ORDER BY array_distance(embedding, (SELECT ai.embed('where is my package?')))
LIMIT 1;
