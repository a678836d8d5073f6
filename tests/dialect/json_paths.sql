-- The SQL/JSON path language, in lax mode.

CREATE TABLE docs AS
SELECT id, body::jsonb AS b FROM (VALUES
  (1, '{"items": [{"n": "ab", "p": 5}, {"n": "cd", "p": 12.50}, {"n": null, "p": "x"}], "a b": true}'),
  (2, '{"items": {"n": "alone", "p": [1, 20]}}'),
  (3, '[1, [2, 3], {"items": [7]}, "four"]'),
  (4, '5'),
  (5, NULL)
) AS v(id, body);

CREATE TABLE limits AS SELECT * FROM (VALUES (1, 10), (2, 1)) AS v(id, least_price);

-- A key looks into an array, an index takes anything else as an array of one, and nothing fails.
SELECT id, jsonb_path_query(b, '$.items.n') FROM docs;
SELECT id, v FROM docs, jsonb_path_query(b, 'lax $.items[*].*') AS v;
SELECT id, jsonb_path_query_array(b, '$[*]'), jsonb_path_query_array(b, '$[0, 2 to last, 9]') FROM docs;
SELECT id, jsonb_path_query_first(b, '$.items[last - 1].p'), jsonb_path_query_first(b, '$."a b"') FROM docs;
SELECT id, jsonb_path_query_array(b, '$.items.size()'), jsonb_path_query_array(b, '$[*].type()') FROM docs;

-- Filters. Values of different kinds are neither equal nor unequal, unless one is null.
SELECT id, jsonb_path_query_array(b, '$.items ? (@.p > 10).n') FROM docs;
SELECT id, jsonb_path_query_array(b, '$.items ? (@.n != "ab" && !(@.p == 1)).p') FROM docs;
SELECT id, jsonb_path_query_array(b, '$.items ? (@.n starts with "a" || @.n == null).n') FROM docs;
SELECT id, jsonb_path_query_array(b, '$.items ? ((@.p <= 5) is unknown)') FROM docs;
SELECT id, jsonb_path_query_array(b, '$ ? (exists (@.items ? (@ >= 7)))') FROM docs;
SELECT id, jsonb_path_query_array(b, '$.items ? (@.p > $least).p', jsonb_build_object('least', least_price))
  FROM docs JOIN limits USING (id);

SELECT id, b @? '$.items[1]', b @? '$.no == 1', jsonb_path_exists(b, '$[*] ? (@ < -1.5)') FROM docs;
SELECT id, b @@ '$.items.p > 15', b @@ '$."a b"', b @@ '$.items', jsonb_path_match(b, '$ == 5') FROM docs;
SELECT jsonb_path_match('[1]', '$', silent => true);
-- fails
SELECT jsonb_path_match('[1]', '$');
-- fails
SELECT jsonb_path_query_first('1', '$missing');
-- fails
SELECT jsonb_path_exists('1', '$.a[');
-- fails
SELECT jsonb_path_exists('1', '@.a');

-- refused: strict mode
SELECT jsonb_path_query_first('1', 'strict $');
-- refused: arithmetic
SELECT jsonb_path_query_first('1', '$ + 1');
-- refused: like_regex
SELECT jsonb_path_exists('"a"', '$ ? (@ like_regex "a")');
-- refused: .**
SELECT jsonb_path_query_array('[1]', '$.**');
-- refused: abs
SELECT jsonb_path_query_first('1', '$.abs()');
-- refused: postgres_query
SELECT 'a cat'::text @@ 'cat'::text;
