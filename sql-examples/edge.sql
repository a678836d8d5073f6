-- A machine with a flaky uplink: keep taking logs, and send the errors first.
--   DATABASE_URL=local:pg pramen sql -f sql-examples/edge.sql --watch 10s
ATTACH $DATABASE_URL AS pg;

CREATE EXTERNAL TABLE logs (at TIMESTAMPTZ, host TEXT, level TEXT, message TEXT)
STORED AS JSON LOCATION 'sql-examples/logs/' OPTIONS (checkpoint true);

CREATE SPOOL outbox OPTIONS (max_bytes '512MiB', ttl '7d');

-- With a URL as its output, this would page someone.
CREATE STANDING QUERY alarms OPTIONS (output 'stdout') AS
SELECT host, message FROM logs WHERE level = 'error';

-- This needs no database.
INSERT INTO outbox
SELECT id_from(at, host, message) AS id, *,
       CASE level WHEN 'error' THEN 'high' WHEN 'debug' THEN 'low' END AS priority
FROM logs;

CREATE TABLE IF NOT EXISTS pg.logs (id uuid PRIMARY KEY, at timestamptz, host text, level text, message text);

DRAIN outbox AS INSERT OR REPLACE INTO pg.logs BY NAME SELECT * EXCEPT (priority) FROM outbox;
