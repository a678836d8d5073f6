-- Text, varchar and char(n): casts, joining, cutting, searching and formatting.
CREATE TABLE words AS SELECT * FROM (VALUES
    (1, 'pramen'), (2, ''), (3, NULL), (4, '  two words  '), (5, 'Žluťoučký kůň'),
    (6, 'a,b,,c'), (7, 'a text that is longer than twelve bytes'), (8, '100%_\'), (9, '日本語😀')
) AS t (id, w);
CREATE TABLE counts AS SELECT * FROM (VALUES (-20), (-2), (0), (1), (3), (20), (NULL)) AS t (n);
CREATE TABLE codes AS SELECT id, w::char(4) AS c, w::varchar(4) AS v FROM (VALUES
    (1, 'ab'), (2, 'ab  '), (3, 'abcdef'), (4, ''), (5, NULL), (6, ' é')
) AS t (id, w);

-- char(n) is padded, and loses its padding when it becomes text.
SELECT id, c, v, c::text, c::varchar, c::char(2), v::char(6), c || '|', v || '|' FROM codes;
SELECT id, length(c), octet_length(c), bit_length(c), length(v), upper(c), concat(c, '|') FROM codes;
SELECT id, c = 'ab', c = v, c = 'ab '::text, c < 'ab!' FROM codes;
SELECT count(*) FROM codes GROUP BY c;
SELECT id, c LIKE 'ab', c LIKE 'ab__', c ILIKE 'AB%', c NOT LIKE '% ', c ~ ' $' FROM codes;
SELECT 'abc'::char, 12345::varchar(3), true::char(6), 'é😀x'::varchar(2);

-- || casts its other operand to text, and concat prints it.
SELECT id, w || '!', id || w, w || id || w, w || NULL, '<' || w || '>' || 1.50 FROM words;
SELECT 'a' || 'b', 1 || 'a', 'a' || true, 'on ' || DATE '2024-02-29', 'x'::text || '{"b":1}'::jsonb;
SELECT ARRAY['a'] || 'b'::text, ARRAY['a'] || '{b}', '[1]'::jsonb || '2';
SELECT id, concat(w, id, NULL, true, 1.50), concat_ws('-', w, NULL, id), concat_ws(w, 1, 2) FROM words;
SELECT concat(NULL), concat_ws(',', NULL, NULL), concat(ARRAY[1, 2], ROW(1, 'a b'));
-- gives: 12
SELECT 1 || 2;

-- Lengths count characters, and each character has one other case at most.
SELECT id, length(w), char_length(w), character_length(w), octet_length(w), bit_length(w) FROM words;
SELECT id, lower(w), upper(w), initcap(w), reverse(w), ascii(w) FROM words;
SELECT upper('straße ǆ ᾳ ŉ'), lower('İ ΟΔΟΣ ẞ'), initcap('o''neil jean-luc 2nd x²y a_b élan');

-- Positions start at 1, and those before it hold nothing.
SELECT id, n, left(w, n), right(w, n), substr(w, n), substr(w, n, 4), substring(w FROM n FOR 2)
FROM words, counts;
SELECT id, substr(w, 2), substr(w, 2, 3), substring(w FOR 2), substring(w, 3, 2147483647) FROM words;
SELECT left('abc', -2147483648), right('abc', -2147483648), substr('abc', -2147483648, 5);
-- fails
SELECT substr(w, 1, -1) FROM words;
SELECT id, overlay(w PLACING 'é' FROM 2), overlay(w PLACING 'xy' FROM 3 FOR n) FROM words, counts;
-- fails
SELECT overlay('abc' PLACING 'x' FROM 0);

-- Trimming takes a set of characters, and by default only the space.
SELECT id, btrim(w), ltrim(w), rtrim(w), btrim(w, 'pnŽň '), ltrim(w, w), rtrim(w, NULL) FROM words;
SELECT id, trim(w), trim(LEADING 'ap' FROM w), trim(TRAILING FROM w), trim(BOTH '' FROM w) FROM words;
SELECT btrim(E'\t a \n');

-- Padding cuts a text that is too long.
SELECT id, n, lpad(w, n), rpad(w, n), lpad(w, n, 'é.'), rpad(w, n, ''), repeat(w, n) FROM words, counts;
-- refused: longer than 1 GiB
SELECT repeat('x', 2000000000);
-- refused: longer than 1 GiB
SELECT lpad('x', 2000000000);

-- Searching.
SELECT id, strpos(w, 'o'), strpos(w, ''), position('ů' IN w), position(w IN 'a pramen') FROM words;
SELECT id, starts_with(w, 'a'), starts_with(w, '100%'), starts_with('pramenů', w), w ^@ '' FROM words;
SELECT id, replace(w, 'a', 'ää'), replace(w, '', 'x'), replace(w, w, ''), replace(w, ',,', NULL) FROM words;
SELECT id, translate(w, 'aůa,', 'ÁU'), translate(w, '', 'x'), translate('parse', w, '12') FROM words;
SELECT id, n, split_part(w, ',', n), split_part(w, '', n) FROM words, counts WHERE n <> 0;
SELECT split_part('aaa', 'aa', -1), split_part('a::b', '::', 2);
-- fails
SELECT split_part('a', ',', 0);
SELECT id, string_to_array(w, ','), string_to_array(w, ',', ''), string_to_array(w, NULL),
    string_to_array(w, '') FROM words;
SELECT id, string_to_table(w, ',', 'b') FROM words;

-- LIKE and ILIKE.
SELECT id, w LIKE 'a%', w LIKE '%e_', w NOT LIKE '%o%o%', w LIKE '____', w LIKE '%\%\_\\' FROM words;
SELECT id, w ILIKE 'žLU%', w NOT ILIKE '%WORDS%', w ILIKE '%_O_%K_Ň', w LIKE NULL FROM words;
SELECT id, w ~~ 'p%', w !~~ 'p%', w ~~* 'P%', w !~~* 'P%' FROM words;
SELECT id, 'pramen' LIKE w || '%' FROM words WHERE id <> 8;
SELECT id, w LIKE '100#%#_\' ESCAPE '#', w LIKE '%\' ESCAPE '', w ILIKE 'Aé,%' ESCAPE 'é' FROM words;
SELECT E'a\nb' LIKE 'a_b', 'ſ' ILIKE 's', like_escape('a#%\##', '#');
-- fails
SELECT 'ab' LIKE 'a\';
-- fails
SELECT 'a' LIKE 'a' ESCAPE 'xy';

-- format and quoting.
SELECT id, format('%s|%L|%5s|%-5s|%1$s|%%', w, w, id, id), quote_literal(w), quote_nullable(w),
    quote_ident(w) FROM words;
SELECT n, format('[%*s] [%3$*1$L] %I', n, 'é', NULL, 'Order') FROM counts;
SELECT format('plain'), format(NULL, 1), format('%s %L', true, true), quote_literal(true),
    quote_nullable(1.50), quote_ident('select'), quote_ident('name'), quote_ident('a"b');
-- fails
SELECT format('%s %s', 1);
-- fails
SELECT format('%d', 1);
-- fails
SELECT format('%I', NULL);

-- Code points and normal forms.
SELECT n, chr(n + 250), chr(128512) FROM counts;
-- fails
SELECT chr(0);
SELECT unistr('\00e9 \+01F600 \u00E9 \U0001F600 \D83D\DE00 \\');
-- fails
SELECT unistr('\D83D');
SELECT id, normalize(w), length(normalize(w, NFD)), w IS NORMALIZED, w IS NOT NFD NORMALIZED,
    is_normalized(w, 'NFKD') FROM words;
SELECT normalize('ﬁ²', NFKC);

-- Text sorts by bytes, so only the collations that do so are taken.
SELECT w FROM words ORDER BY w COLLATE "C";
SELECT lower(w) FROM words ORDER BY lower(w) COLLATE "C";
-- refused: after COLLATE "C"
SELECT upper(w COLLATE "C") FROM words;
-- refused: collation
SELECT w FROM words ORDER BY w COLLATE "en_US";

-- refused: version() is not supported
SELECT version();

-- Text is read as a number where it is compared with one, and is never added to.
-- gives: 9000
SELECT greatest(zip, 500) FROM (VALUES ('09000')) v (zip);
-- refused: there is no operator text + integer
SELECT zip + 1 FROM (VALUES ('20240101')) v (zip);
