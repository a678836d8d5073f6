-- Dates in every order and spelling. Where the order is in doubt, the month is first.
SELECT t::date::text FROM (VALUES ('2031-07-09'), ('7/9/2031'), ('7-9-31'), ('7.9.1975'), ('20310709'), ('690709'), ('700709'), ('9 July 2031'), ('Jul 9, 2031'), ('9-jul-31'), ('2031-Jul-09'), ('Wednesday, July 9 2031'), ('2031.190'), ('J2463058'), ('0044-03-15 BC'), ('12345-01-02'), (' 2031-07-09T23:30:00-05:00 '), ('epoch'), ('infinity'), ('-Infinity'), (NULL)) v(t);
-- fails
SELECT date '2031-02-29';
-- fails
SELECT date '15/3/2031';
-- fails
SELECT date '0000-01-01';
-- fails
SELECT date '4714-11-23 BC';
-- refused: is not a timestamp
SELECT timestamp 'tomorrow 10:00';

-- A timestamp ignores a zone, and a timestamptz heeds it.
SELECT t::timestamp::text, t::timestamptz::text FROM (VALUES ('2031-07-09 10:11:12'), ('2031-07-09T10:11:12.5Z'), ('2031-07-09 10:11+0530'), ('2031-07-09 10:11:12 -3'), ('7/9/2031 12:05 AM'), ('7/9/2031 3:05:06 pm PST'), ('2031-07-09 10:11 Asia/Kathmandu'), ('2031-07-09 10:11 UTC+2'), ('Wed Jul 9 10:11:12 CEST 2031'), ('20310709T101112'), ('20310709 101112.25-07'), ('2031-07-09 24:00:00'), ('2031-07-09 23:59:60'), ('2031-07-09 00:00:00.0000005'), ('2031-07-09 00:00:00.9999999'), ('2031-07-09 10:11.5'), ('0100-01-01 10:00 BC'), ('200000-07-01 12:00 Europe/Oslo'), ('infinity'), (NULL)) v(t);
-- fails
SELECT timestamp '2031-07-09 25:00';
-- fails
SELECT timestamptz '2031-07-09 10:00 Mars/Olympus';
-- refused: out of range
SELECT timestamp '294270-01-01';

SELECT t::time::text FROM (VALUES ('7:05'), ('07:05:09.120'), ('070509'), ('0705'), ('12:00 am'), ('7:05 PM'), ('24:00'), ('07:05:09+02'), ('2031-07-09 07:05:09'), ('allballs'), (NULL)) v(t);
-- fails
SELECT time '24:00:01';

-- Intervals, in PostgreSQL's form, SQL's and ISO 8601's. A fraction goes on to smaller units.
SELECT t::interval::text FROM (VALUES ('0'), ('90'), ('1 day'), ('-1 day'), ('2 years 14 mons 40 days 30:00:00.5'), ('-3 days +4 hours'), ('1 mon -1 sec'), ('@ 2 weeks 3 min ago'), ('1h30m'), ('1.75 months'), ('1.3 years'), ('0.1 weeks'), ('2-3'), ('-2-3 4 5:06'), ('250 ms 7 us'), ('2 decades 1 century'), ('P2Y3M4DT5H6M7.5S'), ('P1.5W'), ('PT-90M'), ('P0002-03-04T05:06:07'), (NULL)) v(t);
-- fails
SELECT interval '1 day 2 days';
-- fails
SELECT interval '3 fortnights';
-- refused: an interval is out of range
SELECT interval '2000000 hours' * 2;

-- The fields of an interval's type name the last number's unit, and cut off what is smaller.
SELECT (interval '90' day)::text, (interval '3' month)::text, (interval '1.9' year)::text, (interval '2 3' day to hour)::text, (interval '2:30' minute to second)::text, (interval '2:30:45' hour to minute)::text, (interval '1.256' second(2))::text, (interval '-1 2:30' hour)::text;
SELECT i::interval day::text, i::interval year::text, i::interval minute::text, i::interval(1)::text FROM (VALUES (interval '14 mons 3 days 04:05:06.75'), (interval '-04:05:06.75'), (NULL)) v(i);
SELECT t::timestamp(0)::text, t::timestamptz(2)::text, t::time(1)::text FROM (VALUES (timestamp '2031-07-09 23:59:59.995'), ('1980-01-01 00:00:00.5'), ('infinity'), (NULL)) v(t);

-- Casts among the types.
SELECT t::date::text, t::time::text, t::timestamptz::text, t::date::timestamp::text, t::time::interval::text, date(t)::text FROM (VALUES (timestamp '1969-12-31 23:00:00.25'), ('-infinity'), (NULL)) v(t);
SELECT (interval '-1 day -01:30')::time::text, timestamptz(date '2031-07-09', time '10:00')::text;
-- fails
SELECT (date '300000-01-01')::timestamp;

-- Integers count days or microseconds since 1970.
-- gives: 1970-01-11 | 10 | 1970-01-01 00:00:01 | 1000000
SELECT 10::date::text, (date '1970-01-11')::int, 1000000::bigint::timestamp::text, (timestamp '1970-01-01 00:00:01')::bigint;
