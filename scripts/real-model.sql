SET pramen.max_calls = $cap;
CREATE MODEL m OPTIONS (provider 'openai-compat', endpoint $endpoint, model 'smollm2', temperature 0, max_output_tokens 120);
CREATE TABLE tickets (body TEXT) AS VALUES
    ('I was charged 42.50 twice on 2030-01-15, please refund one.'),
    ('The dashboard has been down since this morning.');

CREATE TABLE answers AS
SELECT ai.classify(body, ['billing', 'outage']) AS topic,
       ai.filter(body, 'it asks for money back') AS wants_refund,
       ai.details(ai.score(body, 'how urgent it is', on_error => 'null')) AS urgency,
       ai.details(ai.extract(body, 'amount DECIMAL(8,2), day DATE', on_error => 'null')) AS facts,
       ai.details(ai.generate(body, 'Reply in five words.', on_error => 'null')) AS reply,
       array_length(ai.embed(body)) AS dimensions
FROM tickets;

SELECT topic, wants_refund, dimensions, urgency.value, urgency.error, facts.value, facts.error, reply.value, reply.error FROM answers;
ASSERT (SELECT bool_and(dimensions = 576 AND topic IS NOT NULL AND wants_refund IS NOT NULL) FROM answers);
ASSERT ai.details(ai.generate(repeat('word ', 5000), 'Sum it up.', on_error => 'null')).error LIKE '%context%'
    AS 'an input that is too long is a failure of its row';

SELECT ai.classify(body, ['billing', 'outage', 'praise'], multi => true, on_error => 'null') AS topics,
       ai.classify(body, ['a', 'b'], examples => MAP {'Refund me': 'a', 'It is down': 'b'}) AS by_example,
       ai.extract(body, $$topic ENUM('billing', 'outage') NOT NULL COMMENT 'what it is about'$$).topic
FROM tickets;

-- So small a model does not stop by itself.
CREATE MODEL terse OPTIONS (
    provider 'openai-compat', endpoint $endpoint, model 'smollm2', temperature 0, max_output_tokens 120,
    extra_body '{"stop": [".", "\n"]}'
);
SET pramen.model = 'm';
-- These rows do not fit the server's context, so they are halved until they do.
SELECT summary.value, summary.error, summary.tokens
FROM (
    SELECT ai.details(ai.agg('Ticket ' || value || ': ' || body, 'Name the main problem.', model => 'terse', on_error => 'null')) AS summary
    FROM tickets, range(50)
);
SELECT count(ai.embed(chunk)) AS vectors
FROM tickets, unnest(ai.chunk(body, size => 30)) AS chunks (chunk);

CREATE MODEL loose OPTIONS (
    provider 'openai-compat', endpoint $endpoint, model 'smollm2', temperature 0, max_output_tokens 120,
    structured_output 'json', reasoning_effort 'low', extra_body '{"top_k": 1}', requests_per_minute 600
);
CREATE MODEL misnamed OPTIONS (provider 'openai', endpoint $endpoint, model 'smollm2', max_output_tokens 120);
SELECT ai.details(ai.classify(body, ['billing', 'outage'], model => 'loose', on_error => 'null')) AS loose,
       ai.classify(body, ['billing', 'outage'], model => 'misnamed') AS misnamed
FROM tickets;
