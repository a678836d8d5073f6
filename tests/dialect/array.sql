CREATE TABLE lists AS SELECT * FROM (VALUES
    (1, '{3,1,2}'::int[], '{1,2}'::int[], 2, '{x,"y z"}'::text[], 'x'),
    (2, '{4,NULL,4}', '{NULL}', 4, '{"",NULL,"null"}', ''),
    (3, '{}', '{}', 1, '{}', 'q'),
    (4, NULL, '{7}', NULL, NULL, NULL),
    (5, '{5,NULL}', NULL, NULL, '{ab,cd}', 'cd'),
    (6, NULL, NULL, 0, '{a%,_b}', 'ab')
) AS v(id, a, b, n, words, word);
CREATE TABLE grids AS SELECT * FROM (VALUES
    (1, ARRAY[[1, 2, 3], [4, NULL, 6]]),
    (2, ARRAY[[9]]),
    (3, '{}'),
    (4, NULL)
) AS v(id, g);

-- Text is read with its quotes, escapes and white space, and printed so that it reads back.
SELECT ' { a b , "c,d" , e\,f , "g\"h" , NULL , "NULL" , nu\ll , x\  } '::text[]::text;
SELECT ARRAY['', ' ', 'a{', 'b\', 'Null', 'é', E'c\td']::text, ARRAY[true, false, NULL]::text;
SELECT '[1:2][1:1]={{1},{2}}'::int[]::text, '{1.50,2}'::numeric[]::text;
SELECT ARRAY['2024-03-01 10:00'::timestamp]::text, ARRAY['\x00ff'::bytea]::text;
SELECT id, words::text::text[], a::text, a::text[]::bigint[] FROM lists;
SELECT id, g::text, g::text[], g::float8[] FROM grids;
-- fails
SELECT '{1,}'::int[];
-- fails
SELECT '{{1,2},{3}}'::int[];
-- fails
SELECT '{"a"b}'::text[];
-- fails
SELECT '{1} 2'::int[];
-- fails
SELECT '[1:3]={1,2}'::int[];
-- fails
SELECT '{{{{{{{1}}}}}}}'::int[];
-- refused: lower bound
SELECT '[0:1]={1,2}'::int[];
-- refused: cannot stand among
SELECT (g::text)::int[] FROM grids;
-- gives: {1,2} | {"a b",NULL}
SELECT '[1, 2]'::int[]::text, '["a\u0020b", null]'::text[]::text;

-- Constructors bring their elements to one type, and inner arrays must have one shape.
SELECT id, ARRAY[n, id, NULL], ARRAY[word, 'k'], ARRAY[a, a], ARRAY[n, 1.5]::text FROM lists;
SELECT ARRAY[]::int[], ARRAY[NULL], ARRAY['1', '2']::int[], ARRAY[[1.5], [2]]::int[]::text;
SELECT ARRAY[1, 'x']::text[], ARRAY[ARRAY[]::int[]]::text, ARRAY[NULL::int[], NULL]::text;
-- fails
SELECT ARRAY[a, b] FROM lists;
SELECT id, array_fill(word, ARRAY[id]), array_fill(n, ARRAY[2, 1], ARRAY[1, 1]) FROM lists;
SELECT array_fill(1, ARRAY[2, 0]), array_fill(1, '{}');
-- refused: lower bound
SELECT array_fill(1, ARRAY[2], ARRAY[0]);
-- refused: over 100000000 values
SELECT array_fill(1, ARRAY[100000, 100000]);

-- A subscript out of range gives NULL, and a slice gives what there is.
SELECT id, a[1], a[n], a[0], a[-1], a[9], a[1][1], a[1.6], a['2'], a[NULL] FROM lists;
SELECT id, a[2:], a[:n], a[:], a[-5:2], a[3:1], a[7:9], a[1:2][1:1] FROM lists;
SELECT id, g[1], g[2][3], g[1][4], g[2:2], g[:][2:3], g[2][2:], g[1:1][5:6] FROM grids;
SELECT id, trim_array(a, least(cardinality(a), 2)) FROM lists;
SELECT trim_array(g, 1) FROM grids WHERE id < 3;
-- fails
SELECT trim_array(ARRAY[1], 2);

-- An empty array has no dimensions.
SELECT id, array_length(a, 1), array_lower(a, 1), array_upper(a, n), cardinality(a) FROM lists;
SELECT id, array_dims(g), array_ndims(g), array_length(g, 2), array_length(g, 0), cardinality(g)
FROM grids;

-- A NULL array is joined as an empty one.
SELECT id, a || b, a || n, n || a, a || NULL, a || '{8}', words || word, a || 0.5 FROM lists;
SELECT id, array_cat(a, b), array_append(a, NULL), array_prepend('w', words) FROM lists;
SELECT g || g, g || ARRAY[7, 8, 9], ARRAY[7, 8, 9] || g FROM grids WHERE id = 1;
-- fails
SELECT g || ARRAY[7, 8] FROM grids WHERE id = 1;
-- fails
SELECT array_append(g, 1) FROM grids;

-- The operators never match a NULL, and the functions do.
SELECT id, a @> b, a <@ b, a && b, a @> a, a @> '{}', words && ARRAY['cd', NULL] FROM lists;
SELECT id, g @> ARRAY[6, 1], ARRAY[9] <@ g, g && '{{9},{8}}' FROM grids;
SELECT id, a <@ '{1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,NULL}' FROM lists;
SELECT id, array_position(a, n), array_position(a, 4, 2), array_positions(a, n) FROM lists;
SELECT id, array_remove(a, n), array_replace(a, n, id), array_replace(words, '', NULL) FROM lists;
SELECT id, array_replace(g, NULL, 0) FROM grids;
SELECT array_remove('{1.0,1.00,2}'::numeric[], 1)::text, ARRAY[interval '1 day'] @> '{24:00}';
SELECT array_position(ARRAY['NaN', '-0']::float8[], 0), array_append(ARRAY[100.25], 1.5)::text;
SELECT id, width_bucket(n, ARRAY[1, 2, 4]), width_bucket(word, ARRAY['b', 'r']) FROM lists;
-- fails
SELECT width_bucket(1, ARRAY[1, NULL]);
SELECT id, array_to_string(words, '-'), array_to_string(a, word, '?') FROM lists;
SELECT id, array_to_string(g, ''), array_to_string(ARRAY[true, false], ',') FROM grids;

-- Arrays are ordered by their elements, with NULLs last, and then by their dimensions.
SELECT id, a = b, a < b, a >= '{4,9}', a = a, a IS DISTINCT FROM b FROM lists;
SELECT a FROM lists UNION SELECT b FROM lists ORDER BY 1;
SELECT words FROM lists ORDER BY words DESC, id;
SELECT ARRAY[[1, 2]] < ARRAY[[1], [2]], ARRAY[1.0] = ARRAY[1.00], ARRAY['a'] < ARRAY['a', ''];

-- ANY and ALL are decided by one element, or else are NULL if one comparison is.
SELECT id, n = ANY (a), n <> ALL (a), n < ALL (a), n >= SOME (a), 4 = ALL (a) FROM lists;
SELECT id, n = ANY ('{1,2}'), n = ANY ('{2,NULL}'), n <> ALL ('{}'), n = ANY (NULL) FROM lists;
SELECT id, n + 0.0 = ANY (ARRAY[2, 4]), n > ALL (ARRAY[0.5, 1.5]), '4' = ANY (a) FROM lists;
SELECT id, word LIKE ANY (words), word NOT ILIKE ALL (ARRAY['X%', '_D']), word ~ ANY ('{^a,d$}')
FROM lists;
SELECT id, 6 = ANY (g), 0 < ALL (g) FROM grids;
SELECT id FROM lists WHERE id = ANY (ARRAY(SELECT n FROM lists));
-- fails
SELECT 1 + ANY (ARRAY[1]);
-- fails
SELECT 1 = ANY (1);

-- An array keeps the type of its elements as a constant, and its dimensions through a join.
SELECT id, coalesce(words::varchar[], '{z}'), CASE WHEN id > 1 THEN '{1.0}'::numeric[] END
FROM lists;
SELECT lists.id, g::text, (SELECT max(g) FROM grids)::text FROM grids CROSS JOIN lists;

-- Functions that give rows.
SELECT id, unnest(a) FROM lists;
SELECT id, unnest(g) FROM grids;
SELECT id, generate_subscripts(g, 2), generate_subscripts(g, 1, true) FROM grids;
SELECT id, generate_series(n, 3), generate_series(id::bigint, 1, -2) FROM lists;
SELECT generate_series(2147483646, 2147483647), generate_series(1, 2.001, 0.25)::text;
SELECT generate_series(0.5, -1, -0.75)::text;
-- fails
SELECT generate_series(1, 2, 0);
-- refused: over 100000000 values
SELECT generate_series(1, 9000000000 + id) FROM lists;

-- Sorting and reversing, as in PostgreSQL 18.
-- gives: {1,2,NULL} | {NULL,2,1} | {2,1,NULL} | {1,NULL,2} | {{1,5},{2,0}}
SELECT array_sort(a)::text, array_sort(a, true)::text, array_sort(a, true, false)::text,
    array_reverse(a)::text, array_sort(ARRAY[[2, 0], [1, 5]])::text
FROM (VALUES (ARRAY[2, NULL, 1])) AS v(a);

-- pgvector's distances.
-- gives: 5 | -3 | 1 | 5 | 3 | 1
SELECT v <-> '[4,4]', v <#> ARRAY[3, 9], v <=> '[0,2]', l2_distance(v, '[4,4]'),
    inner_product(v, '[3,9]'), cosine_distance(ARRAY[1, 0], ARRAY[0, 2])
FROM (VALUES (ARRAY[1, 0]::real[])) AS t(v);
-- refused: 2 and 3 dimensions
SELECT ARRAY[1, 2] <-> ARRAY[1, 2, 3];

-- DataFusion's forms, and its lists of lists.
-- gives: 0 | {1,2,3} | {NULL,1,2} | {a,b}
SELECT array_length(ARRAY[]::int[]), array_cat([1], [2], [3])::text,
    array_sort([2, NULL, 1], 'ASC')::text, (['a'] || 'b')::text;
-- gives: {2,3} | 3 | 3 | 2 | 1,2,3 | {{1},{2,3},{4}}
SELECT l[2]::text, l[2][2], cardinality(l), array_ndims(l), array_to_string(l, ','),
    array_append(l, [4])::text
FROM (VALUES ([[1], [2, 3]])) AS v(l);
-- gives: 1 | {a: 1} | 1
SELECT cardinality(m), m::text, m['a'] FROM (SELECT MAP {'a': 1} AS m) AS v;
-- gives: 1
-- gives: 2
SELECT unnest(generate_series(1, 2)) ORDER BY 1;
