-- json and jsonb: their text, casts and order, and the functions that take them apart.

CREATE TABLE docs AS
SELECT id, body::json AS j, body::jsonb AS b FROM (VALUES
  (1, '{"name": "Ada", "tags": ["x", "y", 3], "size": {"w": 1.50, "h": 2e2}, "gone": null}'),
  (2, ' {"zz":1,"a":{"b":[10,{"c":"deep"}]},"zz":2} '),
  (3, '[1, "two", [3, 4], {"name": "five"}, null, true]'),
  (4, '"a \"quoted\" caf\u00e9\n"'),
  (5, '-0.0'),
  (6, 'null'),
  (7, '{}'),
  (8, '[]'),
  (9, NULL),
  (10, '{"name": "first", "n\u0061me": "escaped", "0": "zero"}')
) AS v(id, body);

-- json keeps its text; jsonb sorts its keys, keeps the last of two, and prints numbers in full.
SELECT id, j, b, j::jsonb, b::json, j::text, b::text FROM docs;
SELECT '[1e3, 1.5E-3, -0, -0.10, 0e5, 12.0e1, 123456789012345678901234567890123456789012.50]'::jsonb;
SELECT '"\ud83d\ude00 \/ \b\f\t\u001f\u007f"'::jsonb, '{"bb": 1, "é": 2, "c": 3, "": 4}'::jsonb;
SELECT '"\u0000"'::json, '"\\u0000"'::jsonb;
-- fails
SELECT '"\u0000"'::jsonb;
-- fails
SELECT '{"a": 1,}'::json;
-- fails
SELECT '[01]'::jsonb;
-- fails
SELECT '1 2'::jsonb;
-- fails
SELECT ''::jsonb;
-- fails
SELECT '1e200000'::jsonb;
-- refused: levels deep
SELECT (repeat('[', 200) || repeat(']', 200))::jsonb;

-- Numbers and booleans are cast as numeric and boolean are. Nothing else is cast to them.
SELECT '2.5'::jsonb::int, '-2.5'::jsonb::smallint, '1e10'::jsonb::bigint, 'true'::jsonb::boolean;
SELECT '1.50'::jsonb::numeric, '1.255'::jsonb::numeric(5, 2), '1e-3'::jsonb::float8, '2'::jsonb::real;
SELECT id, (b -> 'zz')::int FROM docs;
-- fails
SELECT '"1"'::jsonb::int;
-- fails
SELECT 'null'::jsonb::boolean;
-- fails
SELECT '1e10'::jsonb::int;
-- gives: 7 | t | [1,2] | {"f1": 1, "f2": "a"} | 1.50
SELECT '7'::json::int, 'true'::json::boolean, ARRAY[1, 2]::json, ROW(1, 'a')::jsonb, 1.50::json;

-- jsonb compares by value: kinds first, then sizes, then contents.
SELECT v::jsonb FROM (VALUES ('{"b": 1}'), ('{"aa": 0}'), ('{"a": 1, "b": 1}'), ('{}'), ('[]'),
  ('[[]]'), ('[null]'), ('[9]'), ('[1, 1]'), ('true'), ('false'), ('null'), ('""'), ('"a"'),
  ('"ab"'), ('-10'), ('-9.5'), ('-9'), ('0'), ('0.01'), ('9'), ('10'), (NULL)) AS t(v) ORDER BY 1;
SELECT '1.0'::jsonb = '1', '{"a": [1e1]}'::jsonb = '{"a":[10]}', '"1"'::jsonb = '1', '-0'::jsonb = '0';
SELECT count(DISTINCT v::jsonb) FROM (VALUES ('{"a":1,"b":2}'), ('{"b": 2.0, "a": 1}'), ('1')) AS t(v);
-- gives: t
SELECT '{"a":1, "b":2}'::json = '{"b":2,"a":1}'::json;

-- Keys, indexes and paths. What is not there is NULL, and the last of two keys counts.
SELECT id, j -> 'name', j ->> 'name', j -> 'zz', j -> 'gone', j ->> 'gone', j ->> 'size', j -> '0' FROM docs;
SELECT id, b -> 'name', b ->> 'name', b -> 'zz', b -> 'gone', b ->> 'gone', b ->> 'size', b -> '0' FROM docs;
SELECT id, j -> 0, j ->> 1, j -> -1, j ->> -2, j -> 6, j -> -7, j -> id FROM docs;
SELECT id, b -> 0, b ->> 0, b -> -1, b ->> -2, b -> 6, b -> -7, b -> id FROM docs;
SELECT id, j -> 'size' ->> 'h', b -> 'size' ->> 'h', b -> 'a' -> 'b' -> 1 ->> 'c', b -> NULL::text FROM docs;
SELECT id, j #> '{a,b,1}', j #>> '{tags,-1}', j #> '{}', j #>> '{}', j #> '{0}', j #> '{a,NULL}' FROM docs;
SELECT id, b #> '{a,b,1}', b #>> '{tags,-1}', b #> '{}', b #>> '{}', b #> '{0}', b #> '{2,x}' FROM docs;
SELECT '{"a": {"b": 1}, "a": {"c": 2}}'::json #> '{a,b}', '{"a": {"b": 1}, "a": {"c": 2}}'::jsonb #> '{a,b}';
SELECT v::json #> '{}', v::json #>> '{}' FROM (VALUES (' 1 '), (' "a" '), (' null '), (' [ 1 ] ')) AS t(v);
SELECT id, json_extract_path(j, 'a', 'b'), json_extract_path_text(j, 'tags', (id - 1)::text) FROM docs;
SELECT id, jsonb_extract_path(b, 'a', 'b'), jsonb_extract_path_text(b, 'tags', NULL) FROM docs;
SELECT id, b['size']['w'], b[0], b[-1], b['2'][1], b['tags'][id] FROM docs;

-- Plain text is taken too, and what is not JSON has no keys. An index may be a bigint.
-- gives: 1 | 1
-- gives: ∅ | ∅
SELECT v -> 'a', v #>> '{a}' FROM (VALUES ('{"a": 1}'), ('not JSON')) AS t(v) ORDER BY 2;
-- gives: 2 | ∅
SELECT '[1, 2]'::jsonb -> 1::bigint, '[1, 2]'::json ->> 5000000000;

-- So are structs and what json_get gives; and JSON can be compared with a number or a boolean.
-- gives: 2 | x
SELECT json_get('{"a": {"b": 2}}', 'a') ->> 'b', {'name': 'x'} ->> 'name';
-- refused: takes JSON
SELECT 1 -> 'a';
-- gives: t | t
SELECT j -> 'n' > 9, j -> 'ok' = true FROM (VALUES ('{"n": 10, "ok": true}'::json)) AS t(j);

-- In json, PostgreSQL counts a negative index from the first array at that depth, on the path or not.
-- refused: negative index
SELECT '{"x": [1, 2, 3], "a": [4, 5]}'::json #> '{a,-1}';
SELECT '{"x": [1, 2, 3], "a": [4, 5]}'::jsonb #> '{a,-1}', '[[1, 2], [3, 4]]'::json #> '{-1,-2}';

SELECT id, json_typeof(j), jsonb_typeof(b) FROM docs;
SELECT id, json_array_length(j), jsonb_array_length(b) FROM docs WHERE id IN (3, 8, 9);
-- fails
SELECT jsonb_array_length(b) FROM docs WHERE id = 7;

-- Elements, keys and members as rows.
SELECT id, e.* FROM docs, json_array_elements(j) WITH ORDINALITY AS e WHERE id IN (3, 8, 9);
SELECT id, value FROM docs, jsonb_array_elements(b -> 'tags');
SELECT id, json_array_elements_text(j), jsonb_array_elements_text(b) FROM docs WHERE id IN (3, 8);
SELECT id, json_object_keys(j) FROM docs WHERE id IN (1, 2, 7, 9);
SELECT id, jsonb_object_keys(b) FROM docs WHERE id IN (1, 2, 7, 9);
CREATE TABLE objects AS SELECT * FROM docs WHERE id IN (1, 2, 7, 9, 10);
SELECT id, key, value FROM objects, json_each(j);
SELECT id, key, value FROM objects, jsonb_each(b);
SELECT id, key, value FROM objects, json_each_text(j);
SELECT id, key, value FROM objects LEFT JOIN jsonb_each_text(b) ON true;
SELECT jsonb_each('{"a": [1,2], "b": "c d"}');
-- fails
SELECT jsonb_array_elements('{"a": 1}');
-- fails
SELECT * FROM json_each('[1]');
-- refused: json_keys
SELECT json_object_keys('{"a": {"b": 1}}', 'a');

-- Objects as typed columns.
SELECT id, x.* FROM objects, json_to_record(j) AS x(name text, zz int, size json, tags text[], gone jsonb);
SELECT id, x.* FROM objects, jsonb_to_record(b) AS x(name jsonb, zz numeric, size text, tags jsonb[]);
SELECT * FROM json_to_recordset('[{"d": "2024-02-29", "n": "1.256"}, {"n": 2, "ok": true}, {}]')
  AS x(d date, n numeric(5, 2), ok boolean);
SELECT * FROM jsonb_to_recordset('[{"a": [1, null, "3"], "g": [["\\"], ["\""]]}, {"a": "{4}"}, {"a": []}]')
  AS x(a int[], g text[][]);
-- fails
SELECT * FROM jsonb_to_record('{"a": "one"}') AS x(a int);
-- fails
SELECT * FROM jsonb_to_record('{"a": 1}') AS x(a int[]);
-- fails
SELECT * FROM jsonb_to_recordset('[1]') AS x(a int);
-- refused: list of columns
SELECT jsonb_to_record('{"a": 1}');
-- refused: jsonb_to_record
SELECT json_populate_record(ROW(1), '{"f1": 2}');
-- refused: jsonb_to_record
SELECT jsonb_populate_record(ROW(1), '{"f1": 2}');
-- refused: jsonb_to_record
SELECT json_populate_recordset(ROW(1), '[{"f1": 2}]');
-- refused: jsonb_to_record
SELECT jsonb_populate_recordset(ROW(1), '[{"f1": 2}]');

-- What json_get gives compares and groups as the value in it.
-- gives: true | true
SELECT json_get(j, 'a') = 'A', json_get(j, 'n') = 30 FROM (VALUES ('{"a": "A", "n": 30}')) v (j);
-- gives: 1 | 2
SELECT json_get(j, 'a'), count(*) FROM (VALUES ('{"a": 1}'), ('{"a": 1}')) v (j) GROUP BY 1;
