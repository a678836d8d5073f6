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
