CREATE TABLE whole AS SELECT id, small, medium::integer, big FROM (VALUES
  (1, 7::smallint, 100, 5000000000), (2, (-7)::smallint, -33, -9), (3, 0::smallint, 0, 0),
  (4, NULL, NULL, NULL)) AS v (id, small, medium, big);
CREATE TABLE floats AS SELECT id, x::real AS single, x::float8 AS wide FROM (VALUES
  (1, '2.5'), (2, '-3.5'), (3, '0'), (4, '-0'), (5, 'NaN'), (6, 'Infinity'), (7, '-inf'),
  (8, '0.1'), (9, NULL)) AS v (id, x);
CREATE TABLE prices AS SELECT id, price::numeric(15, 2), rate::numeric(5, 4) FROM (VALUES
  (1, '19.99', '0.0825'), (2, '-0.05', '1'), (3, '9999999999999.99', '-9.9999'), (4, '2.50', '0.5'),
  (5, NULL, '0')) AS v (id, price, rate);
CREATE TABLE numbers AS SELECT id, x::numeric FROM (VALUES
  (1, '1.0'), (2, '1.00'), (3, ' -12.5e-1'), (4, '0'), (5, 'NaN'), (6, 'inf'), (7, '-Infinity'),
  (8, '123456789012345678901234567890123456789012.345'), (9, '-1.2'), (10, '1e-30'),
  (11, NULL)) AS v (id, x);

-- Integers divide towards zero, and a remainder has the sign of the dividend.
SELECT small + medium, small - big, medium * big, medium / 7, big % 4, mod(small, 4::smallint),
  -small, +medium, @ big, abs(medium) FROM whole;
SELECT small & 3::smallint, medium | 5, big # 255, ~small, small << 14, medium << 33, big >> 2
  FROM whole;
SELECT gcd(medium, 12), lcm(medium, 12), gcd(big, 6), lcm(big, 6), to_hex(medium), to_hex(big)
  FROM whole;
SELECT (-9223372036854775807 - 1) % -1, factorial(0), factorial(25), medium::boolean FROM whole;
-- fails
SELECT small * 5000::smallint FROM whole;
-- fails
SELECT big * big FROM whole;
-- fails
SELECT abs((-2147483648)::integer);
-- fails
SELECT medium / small FROM whole;
-- fails
SELECT factorial(40000);

-- What lies under a NULL cannot make a row fail.
SELECT medium / nullif(small, 0::smallint), big % nullif(big, 0) FROM whole;
SELECT 1 / nullif(wide, 0) FROM floats;

-- The type of a result.
SELECT pg_typeof(small + small), pg_typeof(small * medium), pg_typeof(medium - big),
  pg_typeof(medium / 2.0), pg_typeof(medium ^ 2), pg_typeof(round(medium)) FROM whole WHERE id = 1;
SELECT pg_typeof(single * single), pg_typeof(single * 2), pg_typeof(single + 1.5),
  pg_typeof(single - wide), pg_typeof(single / '2') FROM floats WHERE id = 1;

-- Floats have one NaN, which is the greatest, and their two zeros are equal.
SELECT single + single, wide - wide, wide * 2, wide / 3, -wide, abs(single), @ wide FROM floats;
SELECT id FROM floats ORDER BY wide, id;
SELECT id FROM floats WHERE wide - wide > 1 OR single = 0;
SELECT count(DISTINCT wide), count(DISTINCT single) FROM floats;
SELECT round(wide), trunc(wide), ceil(wide), ceiling(wide), floor(wide), sign(wide) FROM floats;
SELECT float4send(single), float8send(wide) FROM floats;
-- fails
SELECT wide * 1e308 FROM floats;
-- fails
SELECT wide * 1e-300 * 1e-300 FROM floats;
-- fails
SELECT wide / 0 FROM floats;
-- gives: 0.5 | 2.68 | 2.67 | 1200
SELECT 2.5::float8 % 2, round(2.678::float8, 2), trunc(2.678::float8, 2), round(1234::float8, -2);

-- A float prints with the fewest digits that no other float could have.
SELECT x::float8::text FROM (VALUES ('1e15'), ('123456789012345'), ('0.0001'), ('0.00001234'),
  ('1e23'), ('5e-324'), ('-1.7976931348623157e308'), ('0.30000000000000004')) AS v (x);
SELECT x::real::text FROM (VALUES ('100000'), ('1000000'), ('1.1'), ('3e38'), ('1e-45')) AS v (x);

-- A float's half rounds to the even side, and a numeric's away from zero.
SELECT wide::smallint, single::integer, wide::bigint, wide::numeric(4, 1) FROM floats
  WHERE id IN (1, 2, 4, 8, 9);
SELECT wide::numeric, single::numeric, single::float8, wide::real FROM floats;
SELECT (1 / 3::float8)::numeric, (1 / 3::float8)::real::numeric, 1e20::float8::numeric;
SELECT price::bigint, price::numeric(20, 1), price::float8, price::real, price::text FROM prices;
SELECT x::text, x::float8, x::numeric(60, 3) FROM numbers WHERE id NOT IN (6, 7);
SELECT ' 42 '::smallint, '-7'::bigint, '1.005'::numeric(4, 2), 1250::numeric(3, -2);
-- fails
SELECT big::integer FROM whole;
-- fails
SELECT wide::bigint FROM floats;
-- fails
SELECT price::numeric(5, 2) FROM prices;
-- fails
SELECT x::numeric(60, 3) FROM numbers;
-- fails
SELECT '1e40'::float8::real;
-- fails
SELECT '4.5'::integer;
-- fails
SELECT '1e200000'::numeric;
-- refused: out of range for numeric(10, 2)
SELECT 'NaN'::numeric(10, 2);

-- Decimals keep PostgreSQL's scale.
SELECT price + rate, price - 1, price * (1 - rate) * (1 + rate), price % 0.3, -price, abs(price),
  sign(price) FROM prices;
SELECT (price / 3)::text, (rate / price)::text, (1 / price)::text, div(price, 0.7) FROM prices;
SELECT round(price), round(price, 1), round(price, 5), round(price, -1), round(price, id),
  trunc(price), trunc(price, 1), ceil(price), floor(price) FROM prices;
SELECT price * price * rate, (price * price) * (price * price) FROM prices;
-- refused: out of range for numeric(38, 6)
SELECT price * price * price FROM prices;
-- fails
SELECT price / rate + 1 / rate FROM prices;

-- A numeric has any size and its own scale, and may be NaN or infinite.
SELECT a.x, b.x, a.x + b.x, a.x - b.x, a.x * b.x FROM numbers a, numbers b;
SELECT a.x, b.x, (a.x / b.x)::text, a.x % b.x, div(a.x, b.x), gcd(a.x, b.x), lcm(a.x, b.x)
  FROM numbers a, numbers b WHERE b.x <> 0;
SELECT -x, +x, @ x, sign(x), round(x, 1), trunc(x, -1), ceiling(x), floor(x) FROM numbers;
SELECT scale(x), min_scale(x), trim_scale(x)::text FROM numbers;
SELECT id FROM numbers ORDER BY x, id;
SELECT count(DISTINCT x) FROM numbers;

-- Casts and operands that only DataFusion has keep their meaning.
-- gives: 1 | 1 | 5000 | 1
SELECT true::bigint, true::float8, arrow_cast(5000, 'Timestamp(ms)')::bigint, arrow_cast(7, 'UInt64') & 1;
