CREATE TABLE t AS SELECT * FROM (VALUES (1, 2, 'ab'), (-3, 5, 'xxay'), (4, NULL, NULL)) v(a, b, s);
CREATE TABLE u AS SELECT * FROM (VALUES (1, 10), (4, 40), (7, 70)) v(a, c);

-- A sign binds more tightly than ^, and less tightly than a cast.
SELECT -2 ^ 2, - a ^ 2, 2 ^ 3 ^ 2, 2 * 3 ^ 2, 2 ^ - 1 FROM t;
SELECT -a % 2, - - a, -a * -b, +a, -'3'::int, 1 - -1 FROM t;
SELECT -(ARRAY[a, b])[2] FROM t;
-- fails
SELECT -1::text;

-- Other prefix operators bind less tightly than +, and as tightly as the other infix ones.
SELECT @ a - 10, ~ a + 1, ~ a & 6, 2 * ~ a + 1, |/ 9 + 16, ||/ 20 + 7 FROM t;

-- The other infix operators share one level, between + and the comparisons.
SELECT a # 6, a # 6 & 3, 1 | 2 # 3 & 6, 1 << 2 + 1, 16 >> 1 << 2, a & 3 = 1, 2 + 3 # 1 FROM t;
SELECT 'n' || a + 1, s || 'c' = 'abc', s || 'c' LIKE 'a' || '%' FROM t;
SELECT s ~ 'a' || '!', s ~ 'a' = true, true = s ~* 'A', false = s !~ 'y', true = s !~* 'Y' FROM t;
SELECT true = s ~~ 'a%', true = s ~~* 'A%', true = s !~~ 'a%', true = s !~~* 'A%' FROM t;
SELECT s ^@ 'a' = true, s || 'z' ^@ 'abz' FROM t;

-- NOT, IS, BETWEEN and IN.
SELECT NOT a = 1, NOT b IS NULL, a = b IS NULL, a < b IS NOT TRUE, true = a IN (1, 4) FROM t;
SELECT a BETWEEN 0 AND 2 AND b = 2, a + 1 BETWEEN 1 + 1 AND 2 * 2 = true FROM t;
SELECT a IS DISTINCT FROM b AND a > 0, a IS NOT DISTINCT FROM b - 1 OR a = 4 FROM t;
SELECT b ISNULL, b NOTNULL, a + b ISNULL, a = b NOTNULL, NOT b ISNULL FROM t;
SELECT NOT EXISTS (SELECT 1) IS NULL, NOT EXISTS (SELECT 1);
SELECT a BETWEEN SYMMETRIC b AND 0, a NOT BETWEEN SYMMETRIC 3 AND 0 AND a > 0 FROM t;
SELECT a BETWEEN ASYMMETRIC 3 AND 0, a NOT BETWEEN ASYMMETRIC 0 AND 3 FROM t;

-- AT TIME ZONE and COLLATE bind more tightly than arithmetic.
SELECT timestamp '2021-03-14 01:00' AT TIME ZONE 'America/New_York' + interval '1 hour';
SELECT s::text COLLATE "C" < 'b', s || 'x' COLLATE "C" FROM t;

-- Operators without spaces around them.
SELECT a<-1, a>-4, a<=-3, a<>-3, a*-1, a=+1, a+-1, a#1, a^2 FROM t;
SELECT j?'a', j?|ARRAY['z', 'b'], j?&ARRAY['a', 'z'], j@>'{"a":1}', '{}'<@j, j#>>'{b,0}', j#-'{a}'
FROM (VALUES ('{"a": 1, "b": [7, 8]}'::jsonb)) v(j);
SELECT '[1, 2]'::jsonb->-1, ARRAY[1]&&ARRAY[1, 2], '{"a": "x"}'::jsonb ->> 'a' || 'y' = 'xy';

-- Strings.
SELECT E'a\tb\\c\'d\101\x42\u00e9\q', U&'\00e9\+01F600\\', $x$a'$$b$x$, 'a\n';
SELECT 'one '
  'line', date '2020-'
  -- A comment may stand between the parts.
  '02-03';
-- refused: continued string
SELECT E'a'
  '\n';

-- Numbers and typed literals.
SELECT 1e3, 1.5e-2, .5, 5., 1.e2, 1E+2;
SELECT bpchar 'x ' = 'x', float8 '1.5', int2 '7', bool 'yes', double precision '1e2', text 'a';

-- Intervals.
SELECT INTERVAL '1' DAY, INTERVAL '1 day' * 2, INTERVAL '1-2' YEAR TO MONTH, - INTERVAL '90' MINUTE;
SELECT interval(2) '1.23456 seconds';
SELECT days, week FROM (SELECT interval '2 hours' days, interval '1 day' week) v;
SELECT interval, interval + 1, v.interval FROM (VALUES (3)) v(interval);
-- gives: 2 days
SELECT INTERVAL '2' DAYS AS span;
-- refused: INTERVAL '2 days'
SELECT INTERVAL '2' days;

-- Functions with a syntax of their own.
SELECT (date '2020-01-01', date '2020-02-01') OVERLAPS (date '2020-01-31', interval '2 days') = true;
SELECT ROW(date '2020-01-01', date '2020-01-02') OVERLAPS ROW(date '2020-01-02', date '2020-01-03');
SELECT substring(s SIMILAR '%#"a_#"' ESCAPE '#'), substring(s FOR 2 FROM 2), substring(s FOR 1) FROM t;
SELECT trim(BOTH FROM ' a '), trim(FROM ' a '), trim(LEADING FROM ' a '), trim(TRAILING ' a ');
SELECT trim(LEADING 'x' FROM s), trim(LEADING s, 'xy'), trim(TRAILING FROM s, 'xy') FROM t;
SELECT ceil(a / 2.0), floor(-a / 2.0) FROM t;
SELECT concat_ws(s, VARIADIC '{1,2}'::int[]) FROM t;
SELECT make_interval(days => a) FROM t;

-- ANY and ALL.
SELECT s LIKE ANY (ARRAY['a%', 'z%']), s NOT LIKE ALL (ARRAY['a%', 'z%']) FROM t;
SELECT s ILIKE SOME (ARRAY['X%']), s NOT ILIKE ANY (ARRAY['A%']), s ~ ANY (ARRAY['y$']) FROM t;
SELECT a = ANY (ARRAY[1, 2]) IS TRUE, a + 1 > ALL (ARRAY[0, 1]) FROM t;
SELECT a FROM t WHERE a = ANY (VALUES (1), (4));
-- refused: ESCAPE takes a plain string
SELECT 'a' LIKE 'a' ESCAPE '' || '#';

-- Queries as operands.
SELECT (VALUES (1)), ((SELECT 2) UNION SELECT 2), ((SELECT 3) + 1), (((SELECT 4)) LIMIT 1);

-- Clauses.
TABLE u;
SELECT a FROM (TABLE u UNION ALL TABLE u) v ORDER BY a USING > LIMIT ALL;
SELECT b FROM t ORDER BY b USING <;
WITH v AS MATERIALIZED (SELECT 1 AS n), w AS NOT MATERIALIZED (SELECT 2 AS m) SELECT * FROM v, w;
SELECT a, count(*) FROM t GROUP BY ALL a, b;
SELECT a, b FROM t GROUP BY GROUPING SETS (a, GROUPING SETS (b, GROUPING SETS ((a, b), ())));
SELECT 1 UNION SELECT 2 INTERSECT SELECT 3;
SELECT 1 UNION SELECT 2 EXCEPT SELECT 1;
SELECT count(*) OVER (ORDER BY d RANGE BETWEEN '1 day'::interval PRECEDING AND '2 days'::interval FOLLOWING)
FROM (SELECT date '2020-01-01' + a AS d FROM u UNION ALL SELECT date '2020-01-03') v;

-- A join whose condition comes after another join has that one for its right side.
SELECT t.a, u.c, w.c FROM t LEFT JOIN u JOIN u w ON w.a = u.a + 6 ON t.a = u.a;
SELECT t.a, u.c, w.c FROM t LEFT JOIN u CROSS JOIN u w ON t.a = u.a AND w.a = 7;
SELECT t.a, w.c FROM t NATURAL JOIN u RIGHT JOIN u w ON w.a = t.a;

-- Clauses that are refused by name.
-- refused: GROUP BY DISTINCT
SELECT a FROM t GROUP BY DISTINCT ROLLUP (a), ROLLUP (a);
-- refused: EXCLUDE in a window's frame
SELECT sum(a) OVER (ORDER BY a ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) FROM t;
-- refused: ROWS FROM
SELECT * FROM ROWS FROM (generate_series(1, 2), generate_series(1, 3));
-- refused: SEARCH or CYCLE
WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT 1 FROM r) CYCLE n SET seen USING path SELECT n FROM r;
-- refused: SEARCH or CYCLE
WITH RECURSIVE r(n, m) AS (SELECT 1, 1 UNION ALL SELECT 1, 1 FROM r) CYCLE n, m SET seen USING path SELECT n FROM r;
-- refused: ONLY before a table
SELECT a FROM ONLY t;
-- refused: an expression in FETCH
SELECT a FROM t FETCH FIRST (1 + 1) ROWS ONLY;
-- refused: SELECT with no columns
SELECT EXISTS (SELECT);
-- refused: table.* as a value
SELECT (t.*)::text FROM t;
-- refused: table.* as a value
SELECT x.* IS DISTINCT FROM y.* FROM t x, t y;
SELECT t::text, count(t.*) FROM t GROUP BY 1;
SELECT to_char(date '2030-01-02', '"%done" YYYY');
SELECT n <> 0 AND 10 / n > 1, n = 0 OR 10 / n > 1, CASE WHEN n <> 0 AND 10 / n > 1 THEN 1 END
  FROM (VALUES (0), (2), (20), (NULL)) v (n);
SELECT k, sum(s::int) FILTER (WHERE s ~ '^\d+$'), max(s::numeric) FILTER (WHERE s <> 'x')
  FROM (VALUES (1, '12'), (1, 'x'), (2, '12.5')) v (k, s) GROUP BY k;
-- refused: GENERATED
CREATE TABLE doubled (a int, b int GENERATED ALWAYS AS (a * 2) STORED);
-- refused: UESCAPE
SELECT U&'!0061' UESCAPE '!';
-- refused: a name in the form
SELECT U&"a" FROM (SELECT 6 AS u, 3 AS a) v;

-- refused: an alias for the columns of USING
SELECT * FROM (SELECT 1 AS k) a JOIN (SELECT 1 AS k) b USING (k) AS shared;
SELECT '{1,2}'::int ARRAY, '{1.5}'::double precision ARRAY;

-- The clauses after a query in parentheses are its own.
(SELECT x FROM (VALUES (1), (2), (3)) v (x) ORDER BY x LIMIT 2) OFFSET 1;
(SELECT -x FROM (VALUES (1), (2), (3)) v (x) OFFSET 1) ORDER BY x DESC;

-- A set is expanded after the sort, unless the rows are sorted by it.
SELECT array_agg(e) FROM (SELECT DISTINCT ON (id) id, unnest(l) AS e FROM (VALUES (1, 1, ARRAY[1, 2]), (1, 2, ARRAY[4, 3])) v (id, at, l) ORDER BY id, at DESC) s;
SELECT id, generate_series(30, 1, -1) FROM (VALUES (2), (1), (3)) v (id) ORDER BY id LIMIT 40;
SELECT id, unnest(ARRAY['b', 'a']) AS e FROM (VALUES (2), (1)) v (id) ORDER BY e, id;
SELECT id, unnest(ARRAY['b', 'a']) FROM (VALUES (2), (1), (3)) v (id) ORDER BY id DESC;

-- Only the constants of a list are brought to one type.
SELECT 0.1::real IN (0.1), 0.1::real IN (0.1, 1), 16777217 IN (16777216::real, 1), 'a'::char(3) IN ('a '::text, 'z');

-- refused: comparing ROW(t.*)
SELECT ROW(q.*) = ROW(q.*) FROM (SELECT 1 AS a, NULL::int AS b) q;
-- refused: a bit string
SELECT length(x'ff');
