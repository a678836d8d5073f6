-- Searching jsonb, and making changed copies of it.

CREATE TABLE docs AS
SELECT id, body::jsonb AS b FROM (VALUES
  (1, '{"a": 1.0, "list": [1, 2, [3, 4], {"k": null}], "o": {"x": "y", "z": null}}'),
  (2, '["a", "list", 1, [2], {"a": 1}, null, "a"]'),
  (3, '{}'),
  (4, '[]'),
  (5, NULL),
  (6, '"a"'),
  (7, '1')
) AS v(id, body);
CREATE TABLE containers AS SELECT * FROM docs WHERE id <= 5;

-- Containment goes by value and level. Only at the top does an array contain a bare scalar.
SELECT l.id, r.id, l.b @> r.b, l.b <@ r.b FROM docs l, docs r;
SELECT id, b @> '{"a": 1}', b @> '{"list": [[4], {}]}', b @> '{"list": 1}', b @> '[2]', b @> '[[2]]' FROM docs;
SELECT id, jsonb_contains(b, '["a", "a"]'), jsonb_contained(b, '[1, "a"]') FROM docs;
SELECT '[0,1,2,3,4,5,6,7,8,[9,10]]'::jsonb @> '[8.0,7,6,5,4,3,2,1,0,[9]]',
  '[0,1,2,3,4,5,6,7,8]'::jsonb @> '[9,8,7,6,5,4,3,2,1,0]';

-- A key exists at the top, or as a string in an array. NULLs among the keys are skipped.
SELECT id, b ? 'a', b ? 'x', b ? '1', b ?| ARRAY['x', 'list'], b ?& ARRAY['a', 'list', NULL] FROM docs;
SELECT id, jsonb_exists(b, 'o'), jsonb_exists_any(b, '{}'), jsonb_exists_all(b, '{}') FROM docs;

SELECT l.id, r.id, l.b || r.b FROM docs l, docs r;
SELECT id, jsonb_concat(b, '{"a": {"new": true}}'), b || '{"b": 2}', b || 'text'::text FROM docs;

-- json, which is what a file has, is taken as jsonb.
-- gives: t | t | {"a": 1, "b": 2} | {}
SELECT j ? 'a', j @> '{"a": 1.0}', j || '{"b":2}'::json, j - 'a' FROM (VALUES ('{"a":1}'::json)) AS t(j);

SELECT id, b - 'a', b - ARRAY['a', 'o', NULL], jsonb_delete(b, 'list') FROM containers;
SELECT id, b - 0, b - -1, b - 7, b - -8 FROM docs WHERE id IN (2, 4, 5);
SELECT id, b #- '{3,0}', b #- '{}', jsonb_delete_path(b, '{-1}') FROM containers;
SELECT b #- '{list,2,-1}', b #- '{o,x}', b #- '{o,x,deeper}' FROM docs WHERE id = 1;
-- fails
SELECT '{"a": 1}'::jsonb - 0;
-- fails
SELECT '"a"'::jsonb - 'a';
-- fails
SELECT '[1]'::jsonb #- '{first}';

-- Only the last step of a path is created. An index past either end adds at that end.
SELECT id, jsonb_set(b, '{1}', '"new"'), jsonb_set(b, '{-99}', '0'), jsonb_set(b, '{99}', '0', false) FROM containers;
SELECT jsonb_set(b, '{list,-1,k}', '[1]'), jsonb_set(b, '{no,such}', '1'), jsonb_set(b, '{a}', NULL),
  jsonb_set(b, '{o,n}', '1', create_if_missing => false) FROM docs WHERE id = 1;
SELECT id, jsonb_insert(b, '{0}', '"new"'), jsonb_insert(b, '{-1}', '9', true), jsonb_insert(b, '{99}', '9') FROM containers;
SELECT jsonb_set_lax('{"a": 1}', '{a}', NULL, true, 'delete_key'),
  jsonb_set_lax('{"a": 1}', '{a}', NULL, true, 'return_target'),
  jsonb_set_lax('{"a": 1}', '{a}', '2', true, 'delete_key');
SELECT jsonb_set_lax('{"a": 1}', '{b}', NULL);
-- fails
SELECT jsonb_set_lax('{"a": 1}', '{a}', NULL, null_value_treatment => 'raise_exception');
-- fails
SELECT jsonb_set('1', '{a}', '2');
-- fails
SELECT jsonb_set('{"a": {}}', '{a,NULL}', '2');
-- fails
SELECT jsonb_insert('{"a": 1}', '{a}', '2');

SELECT id, jsonb_strip_nulls(b), json_strip_nulls(b::json), jsonb_pretty(b) FROM docs;
SELECT json_strip_nulls(' {"b": 1e2, "a": null, "b": [null, "\u00e9"]} '), jsonb_pretty('{"a": [], "b": {}}');
