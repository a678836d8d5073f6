-- Classifies support tickets with a small model that runs in process, and loads them into a private
-- PostgreSQL. Run it again, and it loads nothing; add a file to the folder, and it loads that one.

ATTACH 'local:.pramen/quickstart' AS pg;

CREATE MODEL minilm OPTIONS (provider 'local', model 'sentence-transformers/all-MiniLM-L6-v2');

CREATE EXTERNAL TABLE tickets STORED AS CSV LOCATION 'sql-examples/tickets/' OPTIONS (checkpoint true);

CREATE TABLE IF NOT EXISTS pg.tickets (id bigint PRIMARY KEY, opened date, body text, topic text);
COMMIT;

INSERT INTO pg.tickets BY NAME
SELECT id, opened, body,
       ai.classify(body, MAP {
           'billing':  'a charge, an invoice, a payment or a refund',
           'outage':   'the service is down, slow or returning errors',
           'account':  'signing in, passwords and access for users',
           'shipping': 'the delivery of a parcel or an order'
       }) AS topic
FROM tickets;

SELECT id, topic, body FROM pg.tickets ORDER BY id;
