-- Finds tickets by their meaning. The cheap test runs first, and the calls stop soon after the third match.
--   pramen sql -f sql-examples/filter.sql --set endpoint=http://127.0.0.1:8080/v1 --set model=qwen3

CREATE MODEL judge OPTIONS (provider 'openai-compat', endpoint $endpoint, model $model);

SET pramen.max_calls = 50;

SELECT id, body
FROM 'sql-examples/tickets/*.csv'
WHERE ai.filter(body, 'the customer writes about money') AND opened >= DATE '2030-03-04'
ORDER BY id
LIMIT 3;
