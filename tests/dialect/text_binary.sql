-- bytea and uuid: their text, their functions, and hashes.
CREATE TABLE blobs AS SELECT id, b::bytea AS b FROM (VALUES
    (1, 'abc'), (2, ''), (3, NULL), (4, '\x00ff 5c27'), (5, 'é\\\000\377'),
    (6, 'some bytes that are more than twelve')
) AS t (id, b);

SELECT id, b, b::text, b || '\x01', b || 'x'::text, length(b), octet_length(b), bit_length(b) FROM blobs;
-- fails
SELECT 'a\b'::bytea;
-- fails
SELECT '\x123'::bytea;
SELECT id, substr(b, 2), substring(b FROM 0 FOR 3), position('\xff' IN b), bit_count(b),
    overlay(b PLACING '\x0102' FROM 2), overlay(b PLACING '' FROM 1 FOR 2) FROM blobs;
SELECT id, btrim(b, '\x006127'), ltrim(b, 'ab'), rtrim(b, '\xff'), trim('c' FROM b) FROM blobs;
SELECT id, b LIKE 'a_c', b NOT LIKE '%\377', b LIKE '__#\\%'::bytea ESCAPE '#' FROM blobs;
SELECT id, get_byte(b, 1), set_byte(b, 1, 258), get_bit(b, 9), set_bit(b, 9, 0), set_bit(b, 0, 1)
FROM blobs WHERE id <> 2;
-- fails
SELECT get_byte('abc', 3);
-- fails
SELECT set_bit('abc', 1, 2);

-- Base64 is padded, and has a line feed after each 76 characters.
SELECT id, encode(b, 'hex'), encode(b, 'base64'), encode(b, 'escape') FROM blobs;
SELECT encode(repeat('x', 57)::bytea, 'base64'), encode(repeat('x', 130)::bytea, 'BASE64');
SELECT id, decode(encode(b, 'hex'), 'hex'), decode(encode(b || b, 'base64'), 'base64'),
    decode(encode(b, 'escape'), 'escape') FROM blobs;
-- fails
SELECT decode('a*bc', 'base64');
-- fails
SELECT encode('a', 'rot13');
-- gives: \x61 | 615c
SELECT decode('YQ', 'base64'), encode('a\'::text, 'hex');

SELECT convert_to('é€', 'UTF8'), convert_to('é', 'LATIN1'), convert_to('é€', 'WIN1252'),
    convert_from('\xc3a9', 'utf-8'), convert_from('\xe9', 'LATIN1'), convert_from('\x9e', 'WIN1250'),
    length('\xc3a9'::bytea, 'UTF8');
-- fails
SELECT convert_from('\xff', 'UTF8');
-- fails
SELECT convert_to('€', 'LATIN1');
-- refused: character set
SELECT convert_to('a', 'EUC_JP');

SELECT id, md5(b), md5(b::text), sha224(b), sha256(b), sha384(b), sha512(b) FROM blobs;
-- gives: t
SELECT sha256('a\'::text) = sha256('a\\'::bytea);

-- A UUID is read in any of its spellings, and printed in one.
SELECT u::uuid, u::uuid = '0F8FAD5B-D9CB-469F-A165-70867728950E' FROM (VALUES
    ('0f8fad5b-d9cb-469f-a165-70867728950e'), ('{0F8FAD5BD9CB469FA16570867728950E}'),
    ('0f8f-ad5b-d9cb-469f-a165-7086-7728-950e'), ('ffffffffffffffffffffffffffffffff'), (NULL)
) AS t (u);
-- fails
SELECT '0f8-fad5bd9cb469fa16570867728950e'::uuid;
SELECT count(DISTINCT gen_random_uuid()), min(substr(gen_random_uuid()::text, 15, 1)) FROM blobs;
