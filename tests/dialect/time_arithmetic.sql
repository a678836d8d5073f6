CREATE TABLE moments AS SELECT * FROM (VALUES (1, timestamp '2032-01-31 22:30:00.5', interval '1 mon 1 day 02:00'), (2, '1969-03-31 01:00', '-13 mons -00:00:01.25'), (3, '0005-02-28 12:00 BC', '45 days -30:00'), (4, NULL, NULL)) v(id, t, i);

-- Months are added first, and stop at the month's end.
SELECT id, (t + i)::text, (i + t)::text, (t - i)::text, (t::timestamptz + i)::text, (t::date + i)::text, (t::date - i)::text, (t::time + i)::text, (t::time - i)::text FROM moments;
SELECT id, (t::date + id)::text, (id + t::date)::text, (t::date - id)::text, t::date - date '2000-01-01', (t::date + t::time)::text, (t::time - time '12:00')::text, (t - timestamp '2000-01-01')::text, (t - date '2000-01-01')::text FROM moments;
SELECT id, (i + i)::text, (i - interval '1 day')::text, (-i)::text, (i * 2.5)::text, (id * i)::text, (i / 7)::text FROM moments;
SELECT (date 'infinity' + 1)::text, (timestamp '-infinity' + interval '1 day')::text, isfinite(date 'infinity'), isfinite(timestamp '2031-01-01'), isfinite(interval '1 day');
-- fails
SELECT timestamp 'infinity' - timestamp '2031-01-01';
-- fails
SELECT date '5874897-12-31' + 1;
-- fails
SELECT interval '1 day' / 0;
-- fails
SELECT interval '2000000000 days' * 2;
-- gives: 2031-01-03 | 2030-12-29
SELECT (date '2031-01-01' + 2::bigint)::text, (date '2031-01-01' - extract(dow FROM date '2031-01-01'))::text;

-- A month compares as 30 days, and a day as 24 hours.
SELECT interval '1 mon' = interval '720 hours', interval '1 day' < interval '25 hours', timestamp '2031-01-09' - timestamp '2031-01-01' < interval '7 days';
SELECT id FROM moments ORDER BY i;
SELECT count(DISTINCT i) FROM (VALUES (interval '1 day'), ('24 hours'), ('1 mon')) v(i);

SELECT id, age(t, timestamp '2000-02-29 23:00')::text, age(timestamptz '2000-03-01', t)::text, justify_hours(i)::text, justify_days(i)::text, justify_interval(i)::text FROM moments;
SELECT age(current_date - 3)::text;

SELECT sum(i)::text, avg(i)::text FROM moments;
SELECT sum(DISTINCT i)::text FROM (VALUES (interval '1 day'), ('1 day'), ('1 day 02:00')) v(i);
SELECT sum(i)::text, avg(i)::text FROM moments WHERE id > 3;
SELECT id, (sum(i) OVER (ORDER BY id ROWS 1 PRECEDING))::text FROM moments;

-- A period lacks its end, and its points may come in either order or be unknown.
SELECT a, b, (a, b) OVERLAPS (date '2031-01-10', date '2031-01-20'), (a, interval '9 days') OVERLAPS (date '2031-01-10', b) FROM (VALUES (date '2031-01-01'), ('2031-01-10'), ('2031-01-15'), ('2031-01-20'), (NULL)) x(a), (VALUES (date '2031-01-10'), ('2031-01-25'), (NULL)) y(b);
SELECT (time '09:00', interval '2 hours') OVERLAPS (time '10:00', time '12:00');

-- Each value is a step after the last.
SELECT t::text FROM generate_series(timestamp '2031-01-31', timestamp '2031-05-01', interval '1 month') AS t;
SELECT t::text FROM generate_series(date '2031-01-03', date '2031-01-01', '-18 hours') AS t;
-- fails
SELECT * FROM generate_series(timestamp '2031-01-01', timestamp '2031-01-02', interval '0');
-- refused: more than 50000000 timestamps
SELECT * FROM generate_series(timestamp '2031-01-01', timestamp '3031-01-01', interval '1 second');

-- The present is one instant.
SELECT now() = current_timestamp, now() = transaction_timestamp(), statement_timestamp() >= now(), current_date = now()::date, localtimestamp = now()::timestamp, localtime = now()::time, current_timestamp(0) = now()::timestamptz(0), clock_timestamp() > timestamptz '2020-01-01', date 'tomorrow' - date 'yesterday';
-- gives: 0
SELECT today() - current_date;
-- refused: current_time() is not supported
SELECT current_time;
