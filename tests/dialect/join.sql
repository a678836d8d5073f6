CREATE TABLE a AS SELECT * FROM (VALUES (1, 10), (2, 20), (NULL, 30)) v (id, g);
CREATE TABLE b AS SELECT * FROM (VALUES (1, 5), (NULL, 20), (5, 50)) v (id, g);
CREATE TABLE c AS SELECT * FROM (VALUES (1, 1), (1, 2), (1, 2), (2, 0), (3, NULL), (NULL, 7)) v (id, n);
CREATE TABLE nothing AS SELECT * FROM a WHERE g < 0;

-- USING and NATURAL keep the key of whichever side has it.
SELECT * FROM a FULL JOIN b USING (id);
SELECT id, a.id, b.id FROM a RIGHT JOIN b USING (id);
SELECT * FROM a NATURAL FULL JOIN b;
SELECT * FROM a FULL JOIN b USING (id) FULL JOIN c USING (id);
SELECT * FROM a LEFT JOIN (SELECT 1.0 AS id) n USING (id);

-- Padding is NULL, whatever the padded side selects.
SELECT a.g, count(b.*) FROM a LEFT JOIN b ON a.id = b.id GROUP BY a.g;
SELECT a.g, k, k IS NULL FROM a LEFT JOIN (SELECT id, 1 AS k FROM b) s ON a.id = s.id;
SELECT * FROM a LEFT JOIN b ON a.id = b.id AND a.g > 10 WHERE b.g IS NULL;
SELECT * FROM a LEFT JOIN b ON a.id = b.id WHERE coalesce(b.id, 0) = 0;
SELECT * FROM a FULL JOIN b ON false;
SELECT * FROM a FULL JOIN nothing n ON a.id = n.id;

-- Each key of a join treats NULL in its own way, and none is lost when joins are reordered.
SELECT * FROM a JOIN b ON a.id IS NOT DISTINCT FROM b.id;
SELECT * FROM a JOIN b ON a.id IS NOT DISTINCT FROM b.id JOIN c ON c.id = a.id;
SELECT * FROM a JOIN b ON a.id = b.id JOIN c ON c.n IS NOT DISTINCT FROM nullif(a.id, 1);
SELECT * FROM a CROSS JOIN b JOIN c ON a.id + b.id = c.n WHERE c.id = a.id;

-- LATERAL.
SELECT * FROM a, LATERAL (SELECT a.g + 1 AS next) s;
SELECT * FROM a, LATERAL (SELECT n FROM c WHERE c.id = a.id ORDER BY n DESC LIMIT 2) s;
SELECT * FROM a LEFT JOIN LATERAL (SELECT n, a.g, 1 AS k FROM c WHERE c.id > a.id) s ON n = 0;
SELECT * FROM a LEFT JOIN LATERAL (SELECT count(*) FROM c WHERE c.id = a.id) s ON true;
SELECT * FROM a, LATERAL (SELECT * FROM b, LATERAL (SELECT a.g + b.g) t WHERE b.id = a.id) s;
SELECT * FROM a, unnest(ARRAY[a.id, a.g]) WITH ORDINALITY;
SELECT * FROM a LEFT JOIN LATERAL generate_series(2, a.id) WITH ORDINALITY s ON true;
SELECT * FROM a LEFT JOIN LATERAL generate_series(1, a.id) s ON s > 1;

-- Set operations count rows, and take NULLs for equal.
SELECT id FROM c INTERSECT SELECT id FROM a;
SELECT id FROM c EXCEPT SELECT id FROM b;
SELECT id FROM c EXCEPT ALL SELECT id FROM a;
SELECT id FROM c INTERSECT ALL SELECT n FROM c;
SELECT 1.0 UNION SELECT 1 UNION ALL SELECT NULL;
SELECT interval '1 day' INTERSECT SELECT interval '24 hours';

-- A WITH query with a volatile function is evaluated once.
WITH x AS (SELECT n FROM generate_series(1, 1000) n ORDER BY random() LIMIT 20) SELECT count(*) FROM x JOIN x y USING (n);
WITH x AS (SELECT random() r FROM c), y AS (SELECT r, random() s FROM x) SELECT count(*) FROM x, y, y z WHERE x.r = y.r AND y.s = z.s;
WITH x AS (SELECT random() r) SELECT (SELECT r FROM x) = r FROM x;
WITH x AS MATERIALIZED (SELECT * FROM a) SELECT * FROM x, x y WHERE x.g < y.g AND y.id = 2;

-- Recursive queries.
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5) SELECT * FROM r;
WITH RECURSIVE r (n) AS (SELECT 1 UNION SELECT c.n FROM r JOIN c ON c.id = r.n) SELECT * FROM r;
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT nullif(n, 1) FROM r WHERE n = 1) SELECT n IS NULL FROM r;
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n IN (SELECT id FROM c)) SELECT * FROM r;
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r, r s;
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT * FROM r LIMIT 3;
WITH RECURSIVE r (n) AS ((SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3)) SELECT * FROM r;
-- refused: reads a later one
WITH RECURSIVE x AS (SELECT * FROM a), a AS (SELECT 1) SELECT * FROM x;
-- refused: recursive UNION
WITH RECURSIVE r (n) AS (SELECT 1.0 UNION SELECT 1.00 FROM r) SELECT * FROM r;
-- refused: recursive part
WITH RECURSIVE r (k) AS (SELECT 1 UNION ALL SELECT (SELECT min(id) FROM c WHERE id > k) FROM r WHERE k > 0) SELECT * FROM r;
