CREATE TABLE moments AS SELECT * FROM (VALUES (timestamp '2033-01-01 22:30:07.123456'), ('2000-12-31 00:00'), ('1969-06-15 01:02:03'), ('0101-03-01 12:00 BC'), (NULL)) v(t);
CREATE TABLE units AS SELECT * FROM (VALUES ('microseconds'), ('ms'), ('second'), ('minute'), ('HOUR'), ('day'), ('month'), ('quarter'), ('year'), ('decade'), ('century'), ('millennium')) v(u);

-- extract gives a numeric with the field's own scale, and date_part a float.
SELECT extract(year FROM t), extract(second FROM t)::text, extract(milliseconds FROM t)::text, extract(epoch FROM t)::text, extract(week FROM t), extract(isoyear FROM t), extract(dow FROM t), extract(isodow FROM t), extract(doy FROM t), round(extract(julian FROM t), 9), extract(timezone FROM t::timestamptz) FROM moments;
SELECT extract(year FROM t::date), extract(month FROM t::date), extract(day FROM t::date), extract(epoch FROM t::date)::text, extract(julian FROM t::date)::text, extract(epoch FROM t::time)::text, extract(year FROM t) / 7 > 290.4 FROM moments;
SELECT u, t::text, date_part(u, t), date_trunc(u, t)::text, date_trunc(u, t::date)::text FROM moments, units;
SELECT u, date_part(u, i), date_trunc(u, i)::text, extract(epoch FROM i)::text FROM units, (VALUES (interval '1234 years 7 mons 40 days 30:05:06.789123'), ('-14 mons -00:00:01.5')) v(i);
SELECT date_trunc('week', t)::text, date_part('epoch', t), date_part('julian', t) FROM moments;
SELECT extract(month FROM date 'infinity'), date_part('year', timestamp '-infinity'), date_trunc('day', timestamp 'infinity')::text;
-- refused: of an infinity is infinite
SELECT extract(year FROM date 'infinity');
-- fails
SELECT extract(day FROM time '10:00');
-- fails
SELECT date_trunc('fortnight', timestamp '2031-01-01');
-- gives: 2031 | 2031-01-01 00:00:00
SELECT datepart('year', date '2031-05-05')::int, datetrunc('year', timestamp '2031-05-05')::text;

SELECT date_bin('25 minutes', t, timestamp '2001-01-01 00:07')::text, date_bin('7 days', t::timestamptz, '2024-01-01')::text FROM moments;
-- fails
SELECT date_bin('0 s', timestamp '2031-01-01', timestamp '2001-01-01');
-- gives: 2031-04-01 00:00:00 | 10:15:00
SELECT date_bin(interval '3 months', timestamp '2031-05-05')::text, date_bin(interval '15 min', time '10:21')::text;

SELECT make_date(y, 2, 28)::text, make_time(23, 59, 59.9999999)::text, make_timestamp(y, 7, 9, 10, 11, 12.5)::text, make_timestamptz(y, 7, 9, 10, 11, 12)::text, make_timestamptz(y, 7, 9, 10, 11, 12, 'Asia/Tokyo')::text, make_timestamptz(y, 7, 9, 10, 11, 12, '+2')::text, make_interval(y, days => 3, secs => 1.5)::text FROM (VALUES (2031), (-5), (NULL)) v(y);
-- fails
SELECT make_date(2031, 2, 29);
-- fails
SELECT make_time(10, 60, 0);
-- gives: 2031-05-01
SELECT make_date(extract(year FROM date '2031-05-05'), date_part('month', date '2031-05-05'), 1)::text;

-- Around a gap and an overlap. An abbreviation has no summer time, and POSIX's signs are reversed.
SELECT z, t::text, (t AT TIME ZONE z)::text, (t::timestamptz AT TIME ZONE z)::text, date_trunc('day', t::timestamptz, z)::text FROM (VALUES (timestamp '2021-03-28 02:30'), ('2021-10-31 02:30'), ('2013-07-01'), ('infinity'), (NULL)) x(t), (VALUES ('Europe/Prague'), ('america/sao_paulo'), ('UTC'), ('CET'), ('MSK'), ('UTC+3'), ('-05:30'), ('AAA-1BBB'), (NULL)) y(z);
SELECT timezone(interval '-03:30', timestamp '2031-01-01')::text, (timestamptz '2031-01-01' AT TIME ZONE interval '2 hours')::text;
-- fails
SELECT now() AT TIME ZONE 'Nowhere/Land';
-- refused: is not supported
SELECT time '10:00' AT TIME ZONE 'UTC';
