CREATE TABLE a AS SELECT id::int, g::int FROM (VALUES (1, 10), (2, 20), (NULL, 30)) v (id, g);
CREATE TABLE b AS SELECT * FROM (VALUES (1, 5), (NULL, 20), (5, 50)) v (id, g);
CREATE TABLE c AS SELECT id::int, n::int FROM (VALUES (1, 1), (1, 2), (1, 2), (2, 0), (3, NULL), (NULL, 7)) v (id, n);
CREATE TABLE nothing AS SELECT * FROM a WHERE g < 0;

-- IN and NOT IN are NULL when no value matches and one is NULL.
SELECT g FROM a WHERE id IN (SELECT id FROM b);
SELECT g FROM a WHERE id NOT IN (SELECT id FROM b);
SELECT g FROM a WHERE id NOT IN (SELECT id FROM b WHERE id IS NOT NULL);
SELECT g FROM a WHERE id NOT IN (SELECT id FROM nothing);
SELECT g FROM a WHERE g = 10 OR id NOT IN (SELECT id FROM b);
SELECT g FROM a WHERE 3 NOT IN (SELECT id FROM b);
SELECT g FROM a WHERE NOT (id IN (SELECT id FROM b));
SELECT g, id IN (SELECT id FROM b), id NOT IN (SELECT id FROM nothing) FROM a;
SELECT g, id IN (SELECT b.id FROM b WHERE b.g = a.g), id IN (SELECT a.g / 10) FROM a;
SELECT g FROM a WHERE id NOT IN (SELECT id FROM b WHERE b.g > a.g);
SELECT g FROM a WHERE id NOT IN (SELECT id FROM b WHERE b.g = a.g);
SELECT g, (id, g) IN (SELECT id, g FROM b), (id, g) NOT IN (SELECT id, g * 2 FROM b) FROM a;
SELECT g FROM a WHERE (id, g) IN (SELECT id, g * 2 FROM b);
SELECT g FROM a WHERE (id, g) NOT IN (SELECT id, g FROM b);
SELECT g FROM a WHERE (SELECT max(n) FROM c WHERE c.id = a.id) IN (SELECT id FROM a);

-- ANY and ALL, over no rows, NULLs and values that have no cheap least and greatest.
SELECT g, id < ANY (SELECT id FROM b), id >= ALL (SELECT id FROM b) FROM a;
SELECT g, id <> ANY (SELECT id FROM c), id = ALL (SELECT id FROM nothing) FROM a;
SELECT g FROM a WHERE g > ALL (SELECT n FROM c WHERE c.id = a.id);
SELECT g FROM a WHERE id = ALL (SELECT c.id FROM c WHERE c.n < a.id);
SELECT g, g::float8 < ANY (SELECT 'NaN'::float8 FROM b) FROM a;

-- An aggregate has a row even if no row matches.
SELECT g FROM a WHERE EXISTS (SELECT count(*) FROM b WHERE b.id = a.id);
SELECT g, (SELECT count(*) FROM c WHERE c.id = a.id) FROM a;
SELECT g, (SELECT count(n) + a.g FROM c WHERE c.id > a.id) FROM a;
SELECT g, (SELECT coalesce(sum(n), -1) FROM c WHERE c.id = a.id) FROM a;
SELECT g, (SELECT count(*) FROM c WHERE c.id = a.id HAVING count(*) <> 1) FROM a;
SELECT g, (SELECT count(*) FROM c WHERE c.id = a.id GROUP BY c.id) FROM a;
SELECT g, (SELECT sum(n * a.g) FROM c), (SELECT count(*) FROM c WHERE a.id IS NULL) FROM a;
SELECT g FROM a WHERE 0 = (SELECT count(*) FROM b WHERE b.id = a.id);
SELECT g, (SELECT string_agg(n::text, ',' ORDER BY n DESC) FROM c WHERE c.id <= a.id) FROM a;
SELECT g, ARRAY(SELECT n FROM c WHERE c.id <= a.id ORDER BY n DESC) FROM a;

-- A scalar subquery with several rows fails, but only for a row that needs it.
-- fails
SELECT (SELECT n FROM c WHERE c.id = a.id) FROM a;
-- fails
SELECT (SELECT n FROM c) FROM a;
SELECT (SELECT n FROM c WHERE c.id = a.id) FROM a WHERE g > 10;
SELECT CASE WHEN g > 10 THEN (SELECT n FROM c WHERE c.id = a.id) END FROM a;
SELECT CASE WHEN g > 99 THEN (SELECT n FROM c) END FROM a;
SELECT (SELECT n FROM c) FROM nothing;
SELECT (SELECT 10 / n FROM c WHERE c.id = a.id + 2) FROM a;
SELECT (SELECT 1 FROM nothing) IS NULL, (SELECT count(*) FROM b HAVING false) IS NULL;

-- Limits, DISTINCT, windows, set operations, outer joins and VALUES apply for each outer row.
SELECT g, (SELECT n FROM c WHERE c.id = a.id ORDER BY n LIMIT 1 OFFSET 1) FROM a;
SELECT g, (SELECT n FROM c WHERE c.id >= a.id ORDER BY abs(n - a.id), n LIMIT 1) FROM a;
SELECT g FROM a WHERE EXISTS (SELECT 1 FROM c WHERE c.id = a.id OFFSET 1);
SELECT g, (SELECT count(*) FROM (SELECT n FROM c ORDER BY n LIMIT a.id) s) FROM a;
SELECT g, (SELECT count(*) FROM (SELECT DISTINCT n FROM c WHERE c.id = a.id) s) FROM a;
SELECT g, (SELECT sum(n) FROM (SELECT DISTINCT ON (id) n FROM c WHERE id <= a.id ORDER BY id, n DESC) s) FROM a;
SELECT g, (SELECT max(r) FROM (SELECT rank() OVER (ORDER BY n) r FROM c WHERE c.id = a.id) s) FROM a;
SELECT g, (SELECT count(*) FROM (SELECT a.id UNION SELECT n FROM c WHERE c.id = a.id) s) FROM a;
SELECT g FROM a WHERE EXISTS (SELECT n FROM c WHERE c.id = a.id EXCEPT SELECT a.id - 2);
SELECT g, (SELECT count(c.n) FROM b LEFT JOIN c ON c.id = b.id AND c.n = a.id) FROM a;
SELECT g, (SELECT count(*) FROM (SELECT id FROM b WHERE b.g > a.g) x FULL JOIN c USING (id)) FROM a;
SELECT g, (SELECT max(v) FROM (VALUES (a.id), (a.g - 25)) t (v)) FROM a;
SELECT g, (SELECT sum(v) FROM unnest(ARRAY[a.id, a.g]) v) FROM a;

-- Subqueries within subqueries see every level.
SELECT g FROM a WHERE EXISTS (SELECT 1 FROM b WHERE EXISTS (SELECT 1 FROM c WHERE c.id = b.id AND c.n = a.id));
SELECT g, (SELECT sum((SELECT count(*) FROM c WHERE c.n >= a.id AND c.id = b.id)) FROM b) FROM a;
SELECT g, (SELECT count(*) FROM b WHERE b.id NOT IN (SELECT n FROM c WHERE c.id = a.id)) FROM a;

-- They may stand in any clause.
SELECT id FROM c GROUP BY id HAVING count(*) > (SELECT count(*) FROM a WHERE a.id = c.id);
SELECT sum((SELECT g FROM a WHERE a.id = c.id)), count(*) FILTER (WHERE n IN (SELECT id FROM a)) FROM c;
SELECT EXISTS (SELECT 1 FROM a WHERE a.id = c.id), count(*) FROM c GROUP BY 1;
SELECT g, rank() OVER (ORDER BY (SELECT count(*) FROM c WHERE c.id = a.id)) FROM a;
SELECT g FROM a ORDER BY (SELECT count(*) FROM c WHERE c.id = a.id), g;
SELECT g FROM a ORDER BY g LIMIT (SELECT count(id) FROM b);
VALUES (1, (SELECT max(g) FROM a)), (2, (SELECT g FROM nothing));
SELECT a.g, b.g FROM a LEFT JOIN b ON b.id IN (SELECT id FROM c) AND a.id = b.id;
SELECT a.g, b.g FROM a LEFT JOIN b ON EXISTS (SELECT 1 FROM c WHERE c.id = b.id AND c.n = a.id);
SELECT a.g, b.g FROM a RIGHT JOIN b ON a.id IN (SELECT n FROM c WHERE c.id = b.id);

-- Outer rows that could differ when read again are read once, and random() is drawn for each.
SELECT count(*), min((SELECT count(*) FROM b WHERE b.g > r)) FROM (SELECT random() r FROM c) s;
SELECT count(DISTINCT (SELECT random() + b.id FROM b WHERE b.id = c.id)) FROM c;

-- refused: WITH RECURSIVE
SELECT (WITH RECURSIVE r (n) AS (SELECT a.id UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT count(*) FROM r) FROM a;
-- refused: FULL JOIN
SELECT 1 FROM a FULL JOIN b ON a.id = b.id AND EXISTS (SELECT 1 FROM c WHERE c.id = a.id AND c.n = b.g);
-- refused: ROLLUP
SELECT (SELECT count(*) FROM (SELECT 1 FROM c WHERE c.id = a.id GROUP BY ROLLUP (n)) s) FROM a;
-- refused: comparing a row
SELECT (id, g) < ANY (SELECT id, g FROM b) FROM a;

-- A subquery keeps its type, and compares values as its type does.
CREATE TABLE typed AS SELECT * FROM (VALUES (1, '{"k": [1, 2]}'::jsonb, interval '1 day', ARRAY[1, NULL]), (2, NULL, NULL, NULL), (3, '{"k": []}', interval '24 hours', '{}')) v (id, doc, span, list);
SELECT g, (SELECT doc FROM typed t WHERE t.id = a.id), (SELECT doc FROM typed WHERE id = 3) FROM a;
SELECT id, span IN (SELECT span FROM typed WHERE id = 3), list < ANY (SELECT list FROM typed) FROM typed;
SELECT id, (SELECT count(*) FROM jsonb_array_elements(doc -> 'k')), ARRAY(SELECT -x FROM unnest(list) x) FROM typed;

-- Aggregates may be compared as a row, and a test may order a window.
SELECT id FROM c GROUP BY id HAVING (id, count(*)) IN (SELECT 1, 3);
SELECT g, row_number() OVER (ORDER BY id IN (SELECT id FROM c), g) FROM a;
SELECT * FROM a, LATERAL (SELECT n, grouping(n), count(*) FROM c WHERE c.id = a.id GROUP BY n) s;
