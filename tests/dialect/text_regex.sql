-- Regular expressions and SIMILAR TO.
CREATE TABLE lines AS SELECT * FROM (VALUES
    (1, 'Mrs. Ann Lee <ann@example.org>'), (2, ''), (3, NULL), (4, E'one\ntwo two\n'),
    (5, '<b>žluť</b> 12.50 kůň'), (6, 'aab abab'), (7, '  padded  ')
) AS t (id, s);

-- Whether there is a match.
SELECT id, s ~ '\d+\.\d', s ~* '^MRS', s !~ 'e.t', s !~* 'ŽLUŤ', s ~ '', s ~ NULL FROM lines;
SELECT id, s ~ '\mtwo\M', s ~ '\ylu', s ~ 'ů\Yň', s ~ '[[:<:]]ab[[:>:]]', s ~ 'Lee\b' FROM lines;
SELECT id, s ~ '^[[:alpha:][:space:]]+$', s ~ '[[:upper:]][[:lower:]]', s ~ '[^\w\s]' FROM lines;
SELECT id, regexp_like(s, '^two', 'n'), regexp_like(s, 'e.t', 'p'), regexp_like(s, 'one$', 'w'),
    regexp_like(s, 'a n n # a name', 'xi'), regexp_like(s, '.', 'q'), s ~ '(?i)LEE', s ~ '***=.'
FROM lines;
SELECT id, 'aab abab' ~ s FROM lines;
SELECT 'a{b' ~ 'a{b', ']' ~ '[]]', '-' ~ '[a-]', 'A' ~ '\101', 'é' ~ '\u00e9', '٣' ~ '\d';

-- The longest match wins, unless the first quantifier is lazy.
SELECT id, substring(s FROM 'a|ab|aba'), substring(s FROM '(Mr|Mrs)\.?'), substring(s FROM '<.*?>'),
    substring(s FROM '<.*?>.*'), substring(s FROM 'a?(?:ab)?'), substring(s FROM '\d+(?:\.\d+)?')
FROM lines;

-- Groups take their share from the left, and tell of a repetition's last round.
SELECT id, regexp_match(s, '(\w+)@(.*)\.(\w+)'), regexp_match(s, '^\s*(.*?)\s*$'),
    regexp_match(s, '(a|aa)(ab|b)'), regexp_match(s, '(?:(a)|(b))+'), regexp_match(s, '(.*?)(\d+)'),
    regexp_match(s, '(a*)*'), regexp_match(s, '(a*)+'), regexp_match(s, 'LEE', 'i') FROM lines;
SELECT id, regexp_matches(s, '(\w)(\w)?', 'g') FROM lines;
SELECT id, m FROM lines, regexp_matches(s, '[a-z]+') AS m;

-- Back references and lookarounds.
SELECT id, regexp_match(s, '(\w+) \1'), s ~ '(.)\1', s ~* '(a).*\1{2}', substring(s FROM '(?<=@)\w+'),
    substring(s FROM '\w+(?=\.)'), regexp_replace(s, '(?<!a+)b(?! )', '_', 'g') FROM lines;

-- Replacing.
SELECT id, regexp_replace(s, '\s+', ' '), regexp_replace(s, '^\s+|\s+$', '', 'g'),
    regexp_replace(s, '(\w)(\w*)', '\2\1[\&]\\\3$1', 'g'), regexp_replace(s, 'b*', '-', 'g'),
    regexp_replace(s, 'a', '_', 3), regexp_replace(s, 'A', '_', 2, 2, 'i'),
    regexp_replace(s, 'a', '_', 2, 0), regexp_replace(s, '^', '>', 'gn') FROM lines;

-- Counting and finding.
SELECT id, regexp_count(s, 'a'), regexp_count(s, '', 3), regexp_count(s, 'A', 2, 'i'),
    regexp_instr(s, 'k'), regexp_instr(s, '\w+', 2, 2, 1), regexp_instr(s, '(a)(b)', 1, 1, 0, '', 2),
    regexp_substr(s, '\w+', 1, 2), regexp_substr(s, '<(.)', 1, 1, '', 1) FROM lines;
-- gives: 2 | 3
SELECT regexp_instr('xAb', 'a', 1, 1, 'i'), regexp_instr('xAb', 'a(b)', 1, 1, 'i', 1);

-- Splitting.
SELECT id, regexp_split_to_array(s, '\s+'), regexp_split_to_array(s, '\s*'),
    regexp_split_to_array(s, 'A', 'i') FROM lines;
SELECT id, regexp_split_to_table(s, '[ <>]') FROM lines;

-- SIMILAR TO matches the whole text.
SELECT id, s SIMILAR TO '%(ab){2}', s NOT SIMILAR TO '[A-Z]__.%', s SIMILAR TO 'one|%two%',
    s SIMILAR TO '%#d{2}%' ESCAPE '#', substring(s SIMILAR '%<#"%#">%' ESCAPE '#') FROM lines;
SELECT similar_to_escape('a_[%_]\%.(b)'), similar_to_escape('#"[]^%]#"\', '#');

-- fails
SELECT 'a' ~ '(a';
-- fails
SELECT 'a' ~ '[b-a]';
-- fails
SELECT regexp_match('a', 'a', 'g');
-- fails
SELECT regexp_count('a', 'a', 0);
-- refused: older syntax
SELECT regexp_like('a', 'a', 'b');
-- refused: empty text at the end
SELECT 'ab' ~ '(.)\1|$';
-- refused: by its name
SELECT '-' ~ '[[.hyphen.]]';

-- A pattern that PostgreSQL refuses may be in the syntax of Rust's regex crate.
-- gives: αβ
SELECT substring('abαβ' FROM '\p{Greek}+');
