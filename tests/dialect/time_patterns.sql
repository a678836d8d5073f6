SELECT p, to_char(t, p), to_char(t::timestamptz, p), to_char(t::date, p) FROM (VALUES (timestamp '2033-01-02 00:04:05.678901'), ('0044-09-22 13:00 BC'), ('infinity'), (NULL)) x(t), (VALUES ('YYYY-MM-DD HH24:MI:SS.US'), ('FMDay, FMDDth FMMonth YYYY BC'), ('DAY|dy|Month|MON|rm'), ('HH12:MI am P.M. MS FF2 SSSS'), ('IYYY-IW-ID IDDD Y,YYY YY CC Q WW W D DDD J'), ('TZ tz OF TZH:TZM'), ('"Quarter \"" Q 100%'), (''), (NULL)) y(p);
SELECT to_char(i, 'YYYY MM DD HH24:MI:SS.MS HH12') FROM (VALUES (interval '14 mons 3 days 30:05:06.5'), ('-00:05:06'), (NULL)) v(i);
SELECT to_char(time '15:04', 'FMHH12:MI PM');
-- fails
SELECT to_char(interval '1 day', 'Day');

SELECT t, to_date(t, p)::text, to_timestamp(t, p)::text FROM (VALUES ('09/07/2031', 'DD/MM/YYYY'), ('9.7.2031 extra', 'DD/MM/YYYY'), ('20310709101112', 'YYYYMMDDHH24MISS'), ('12-AUG-20', 'DD-MON-YY'), ('July  9th, 2031', 'Month DDth, YYYY'), ('2031-07', 'YYYY-MM-DD'), ('2031-07-09T12:05 am', 'YYYY-MM-DD"T"HH:MI AM'), ('2031-07-09 23:30:00.25 -05:30', 'YYYY-MM-DD HH24:MI:SS.MS TZH:TZM'), ('2031-07-09 10:11:12.678', 'YYYY-MM-DD HH24:MI:SS.FF1'), ('2031 190', 'YYYY DDD'), ('2033-01-7', 'IYYY-IW-ID'), ('44 III 15 BC', 'YYYY RM DD BC'), ('2463058', 'J'), ('21 31', 'CC YY'), ('10:11', 'HH24:MI'), (NULL, 'YYYY'), ('2031', NULL)) v(t, p);
-- fails
SELECT to_date('31/02/2031', 'DD/MM/YYYY');
-- fails
SELECT to_timestamp('2031-07-09 15:00', 'YYYY-MM-DD HH:MI');
-- fails
SELECT to_timestamp('2031-07-09 10:30', 'YYYY-MM-DD HH24:MM');

SELECT to_timestamp(s)::text FROM (VALUES (0::float8), (1941358272.25), (-1.5), ('infinity'), (NULL)) v(s);
SELECT to_timestamp('86400')::text, to_timestamp(1941358272)::text;
-- fails
SELECT to_timestamp(1e18);

-- A pattern with a % directive is strftime's.
-- gives: 09.07.2031 | 10h | 2031-07-09 | 2031-07-09 08:11:00+00
SELECT to_char(date '2031-07-09', '%d.%m.%Y'), date_format(time '10:11', '%Hh'), to_date('09.07.2031', '%d.%m.%Y')::text, to_timestamp('2031-07-09 10:11 +0200', '%Y-%m-%d %H:%M %z')::text;
-- refused: does not fit
SELECT to_date('12-AUG-20', '%d-%b-%Y');

-- With no pattern, or with several.
-- gives: 2031-07-09 | 2031-07-09 10:00:00+00 | 2031-07-09 | 1970-01-11
SELECT to_date('2031-07-09')::text, to_timestamp('2031-07-09T10:00:00')::text, to_date('09/07/2031', '%Y-%m-%d', '%d/%m/%Y')::text, to_date(10)::text;
