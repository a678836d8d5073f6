-- Turns new CSV files into Parquet, in a folder for each day. It needs no database.
--   pramen sql -f sql-examples/export.sql --set out=.pramen/tickets/

CREATE EXTERNAL TABLE tickets STORED AS CSV LOCATION 'sql-examples/tickets/' OPTIONS (checkpoint true);

COPY tickets TO $out STORED AS PARQUET PARTITIONED BY (opened);
COMMIT;

CREATE EXTERNAL TABLE archive STORED AS PARQUET LOCATION $out;

SELECT opened, count(*) AS tickets FROM archive GROUP BY opened ORDER BY opened;
