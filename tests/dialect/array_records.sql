CREATE TABLE pairs AS SELECT * FROM (VALUES
    (1, 1, 'a'), (2, 1, NULL), (3, NULL, 'b c'), (4, NULL, NULL), (5, 2, ''), (6, 1, 'a')
) AS v(id, n, word);

-- A record prints a NULL as nothing, and doubles quotes and backslashes.
SELECT id, ROW(n, word)::text, ROW(ROW(word), ARRAY[word, 'x'], true)::text FROM pairs;
SELECT ROW('a"b\c', '(', 1.50)::text, ROW()::text, ARRAY[ROW(1, 'a b')]::text;
SELECT pairs::text FROM pairs;

-- Written rows are compared field by field, so a NULL may leave the answer open.
SELECT id, (n, word) = (1, 'a'), (n, word) <> (1, 'a'), (n, word) < (1, 'b'), (n, word) >= (2, '')
FROM pairs;
SELECT id, (n, word) IS DISTINCT FROM (1, NULL), (n, word) IN ((1, 'a'), (2, NULL)) FROM pairs;
SELECT id, (n, word) BETWEEN (1, 'a') AND (2, 'a'), (n, id) NOT IN ((1, 1), (2, 5)) FROM pairs;
-- fails
SELECT (1, 2) = (1, 2, 3);

-- In records that are values, a NULL equals another and sorts last.
SELECT a.id, b.id, a.r = b.r, a.r < b.r
FROM (SELECT id, ROW(n, word) AS r FROM pairs) AS a, (SELECT id, ROW(n, word) AS r FROM pairs) AS b;
SELECT id FROM pairs ORDER BY ROW(n, word), id;
SELECT r::text, count(*) FROM (SELECT ROW(n, word) AS r FROM pairs) AS v GROUP BY r;

-- A record is NULL if all its fields are, and is not NULL if none is.
SELECT id, (n, word) IS NULL, (n, word) IS NOT NULL FROM pairs;
SELECT id, r IS NULL, r IS NOT NULL
FROM (SELECT id, CASE WHEN id < 6 THEN ROW(n, word) END AS r FROM pairs) AS v;

-- Fields.
SELECT (pairs).word, (ROW(n, word)).f1 FROM pairs;
-- gives: 1 | x | (1,2) | 3
SELECT (named_struct('a', 1)).a, ({b: 'x'})['b'], struct(1, 2)::text, (struct(3)).c0;
-- refused: constant name
SELECT named_struct(word, 1) FROM pairs;

-- A struct is not a row: it is NULL only as a whole.
-- gives: f | t
SELECT s IS NULL, s IS NOT NULL FROM (SELECT {a: NULL::int} AS s) AS v;
