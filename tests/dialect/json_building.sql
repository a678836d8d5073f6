-- Making JSON of values, of arguments and of rows.

CREATE TABLE items AS
SELECT id, kind, name, price::numeric(6, 2) AS price, seen::timestamptz AS seen, sizes::int[] AS sizes
FROM (VALUES
  (1, 'tool', 'a "big" saw', '12.50', '2024-03-01 10:00:00.25+02', '{1,2}'),
  (2, 'tool', E'tab\there', NULL, 'infinity', '{}'),
  (3, 'food', NULL, '0.10', NULL, NULL),
  (4, 'food', 'é', '0.10', '1999-12-31 23:59:59+00', '{3,NULL,4}')
) AS v(id, kind, name, price, seen, sizes);

-- Numbers keep their digits, times are in ISO 8601, and any other scalar is its text.
SELECT to_json(name), to_json(price), to_json(seen), to_json(sizes), to_json(id > 2) FROM items;
SELECT to_jsonb(name), to_jsonb(price), to_jsonb(seen::timestamp), to_jsonb(sizes), to_jsonb(seen::date) FROM items;
SELECT to_json(1e25::float8), to_jsonb(1e25::float8), to_json('NaN'::float8), to_jsonb('-Infinity'::real);
SELECT to_json('0044-03-15 12:00 BC'::timestamptz), to_json('0044-03-15 BC'::date), to_json('10:30'::time);
SELECT to_json('1 day 2 hours'::interval), to_json('\x01ff'::bytea),
  to_jsonb('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid);
SELECT to_json('{"b":1, "a":2}'::json), to_json('{"b":1, "a":2}'::jsonb), to_jsonb('{"b":1, "a":2}'::text);
SELECT to_json(i), to_jsonb(i), row_to_json(i), row_to_json(i, true) FROM items i;
SELECT array_to_json(sizes), array_to_json(sizes, true), row_to_json(ROW(id, ROW(name))) FROM items;
SELECT array_to_json(ARRAY[[1, 2], [3, 4]], true), to_json(ARRAY['{"a":1}'::jsonb, NULL]);
-- gives: {"1": "a"}
SELECT to_jsonb(map([1], ['a']));

SELECT json_build_array(id, name, price, sizes, NULL, 'text'), jsonb_build_array(id, seen, ROW(kind)) FROM items;
SELECT json_build_object('name', name, id, price, 'name', sizes), jsonb_build_object(kind, name, id > 1, seen) FROM items;
SELECT json_build_array(), jsonb_build_array(), json_build_object(), jsonb_build_object();
SELECT jsonb_build_object('a', jsonb_build_array(1, json_build_object('z', 1, 'y', 2)), 1.50, true);
-- fails
SELECT jsonb_build_object('a');
-- fails
SELECT json_build_object(name, 1) FROM items;
-- fails
SELECT json_build_object(ARRAY[1], 1);

SELECT json_object('{b,1,a,NULL}'), jsonb_object('{b,1,a,NULL}'), json_object('{}'), jsonb_object(NULL);
SELECT json_object('{{b,1},{a,2}}'), jsonb_object(ARRAY[['b', '1'], ['b', '2']]);
SELECT json_object(ARRAY['kind', 'name'], ARRAY[kind, name]), jsonb_object(ARRAY[kind], ARRAY[name]) FROM items;
-- fails
SELECT json_object('{a,1,b}');
-- fails
SELECT jsonb_object('{{a,1,b}}');
-- fails
SELECT jsonb_object('{a,b}', '{1}');

-- Aggregates keep NULLs, and give NULL for no rows.
SELECT kind, json_agg(name ORDER BY id), jsonb_agg(price ORDER BY id DESC) FROM items GROUP BY kind;
SELECT json_agg(sizes ORDER BY id), jsonb_agg(sizes ORDER BY id), json_agg(i ORDER BY id) FROM items i;
SELECT jsonb_agg(DISTINCT price), json_agg(DISTINCT kind ORDER BY kind DESC), jsonb_agg(DISTINCT sizes) FROM items;
SELECT jsonb_agg(id) FILTER (WHERE id > 9), json_object_agg(id, name) FILTER (WHERE id > 9) FROM items;
SELECT json_object_agg(kind, sizes ORDER BY id), jsonb_object_agg(kind, name ORDER BY id) FROM items;
SELECT kind, jsonb_agg(jsonb_build_object('id', id) ORDER BY id), jsonb_object_agg(id, seen) FROM items GROUP BY kind;
SELECT id, jsonb_agg(id) OVER (ORDER BY id ROWS 1 PRECEDING), json_object_agg(id, kind) OVER (ORDER BY id) FROM items;
-- fails
SELECT jsonb_object_agg(name, id) FROM items;
