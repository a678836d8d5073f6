-- Fills a column of a table that is already there. A topic that a person sets stays, even if they
-- set it while the model is answering.
--   pramen sql -f sql-examples/enrich.sql --set DATABASE_URL=local:.pramen/examples \
--       --set endpoint=http://127.0.0.1:8080/v1 --set model=qwen3

ATTACH $DATABASE_URL AS pg;

CREATE MODEL m OPTIONS (provider 'openai-compat', endpoint $endpoint, model $model);

CREATE TABLE IF NOT EXISTS pg.inbox (id int PRIMARY KEY, body text, topic text);
INSERT INTO pg.inbox SELECT id, body FROM 'sql-examples/tickets/*.csv' ON CONFLICT DO NOTHING;

UPDATE pg.inbox SET topic = ai.classify(body, ['billing', 'outage', 'account', 'shipping'])
WHERE topic IS NULL;

SELECT topic, count(*) FROM pg.inbox GROUP BY topic ORDER BY topic;
