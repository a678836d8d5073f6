CREATE TABLE amounts AS SELECT x::numeric FROM (VALUES
  ('0'), ('0.05'), ('-0.5'), ('12'), ('-1234.567'), ('999.995'), ('1e9'), ('NaN'), (NULL)) AS v (x);
CREATE TABLE patterns AS SELECT * FROM (VALUES
  ('9999'), ('0000'), ('9,999.99'), ('9G990D00'), ('FM9,999.99'), ('FM9990.00'), ('S9999.9'),
  ('9999.9S'), ('MI9999'), ('9999MI'), ('PL9999'), ('SG0999'), ('9999.99PR'), ('FM9999PR'),
  ('L9999'), ('$9999"9 a"'), ('9999V99'), ('9.99EEEE'), (''), (NULL)) AS v (pattern);

-- The brackets show the padding.
SELECT x, pattern, '[' || to_char(x, pattern) || ']' FROM amounts, patterns;
SELECT x, pattern, '[' || to_char(x::float8, pattern) || ']' FROM amounts, patterns;
SELECT to_char(n, 'FM9999th'), to_char(n::bigint, '9999TH'), to_char(n, 'RN'), to_char(n, 'FMrn')
  FROM (VALUES (1), (2), (3), (11), (112), (1994), (0), (-1)) AS v (n);
SELECT to_char(1234.5678::real, '9999.9999'), to_char(1234567, '9.9EEEE');
-- fails
SELECT to_char(1, '9.9.9');
-- fails
SELECT to_char(1, 'S9MI');

SELECT given, pattern, to_number(given, pattern)::text FROM (VALUES
  ('7,654.30', '9,999.99'), ('-81', '999'), ('81-', '99S'), ('81-', '99MI'), ('<3.5>', '9.9PR'),
  ('$ 20', 'L999'), ('1.239', '9.99'), ('3rd', '9th'), ('no. 15', '"no. "99'), ('1250', '99V99'),
  ('5', ''), (NULL, '9')) AS v (given, pattern);
-- fails
SELECT to_number('none', '9999');

SELECT given::money::numeric FROM (VALUES
  ('$7,000.1'), ('-$3'), ('(12.345)'), (' 8 '), (NULL)) AS v (given);
SELECT 2.675::money::numeric;
-- fails
SELECT '12 dollars'::money::numeric;
