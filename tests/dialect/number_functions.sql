CREATE TABLE positives AS SELECT x::numeric AS exact, x::float8 AS wide FROM (VALUES
  ('2'), ('0.5'), ('1.0001'), ('64'), ('100.25'), ('0.000007'), ('NaN'), ('Infinity'),
  (NULL)) AS v (x);
CREATE TABLE angles AS SELECT x::float8 AS angle FROM (VALUES
  ('0'), ('30'), ('45'), ('60'), ('90'), ('-135'), ('180'), ('400.5'), ('NaN'), (NULL)) AS v (x);
CREATE TABLE ratios AS SELECT x::float8 AS ratio FROM (VALUES
  ('-1'), ('-0.5'), ('0'), ('0.3'), ('0.5'), ('0.9'), ('1'), ('NaN'), (NULL)) AS v (x);

-- The results for a numeric have PostgreSQL's digits, and as many of them.
SELECT sqrt(exact)::text, ln(exact)::text, log(exact)::text, log10(exact)::text,
  log(3, exact)::text, exp(exact)::text, exp(-exact)::text FROM positives;
SELECT power(exact, 3)::text, pow(exact, -2)::text, (exact ^ 0.5)::text, (1.5 ^ exact)::text,
  power(-exact, 3)::text, power(exact, 0)::text FROM positives;
SELECT power(1.0000001, 100000000)::text, power(0.1, 5000)::text, power(0, 0.5)::text;
SELECT sqrt(wide), |/ wide, cbrt(wide), ||/ wide, ln(wide), log(wide), log10(wide), exp(wide),
  wide ^ 2, power(2, wide), pow(wide, -0.5) FROM positives;
-- gives: 3
SELECT log(2, 8::float8);
-- fails
SELECT sqrt(-exact) FROM positives;
-- fails
SELECT sqrt(-wide) FROM positives;
-- fails
SELECT ln(0.0);
-- fails
SELECT log(1.0, 5);
-- fails
SELECT power(-2.0, 0.5);
-- fails
SELECT power(0, -1);
-- fails
SELECT power(10.0, 200000);
-- fails
SELECT exp(wide * 100) FROM positives;

-- The forms in degrees are exact where they can be.
SELECT sin(angle), cos(angle), tan(angle), cot(angle), radians(angle), degrees(angle) FROM angles;
SELECT sind(angle), cosd(angle), tand(angle), cotd(angle) FROM angles;
SELECT sind(30) = 0.5, cosd(60) = 0.5, tand(45) = 1, asind(0.5) = 30, acosd(-0.5) = 120, pi();
SELECT asin(ratio), acos(ratio), atan(ratio), atan2(ratio, -1), asind(ratio), acosd(ratio),
  atand(ratio), atan2d(1, ratio) FROM ratios;
SELECT sinh(ratio), cosh(ratio), tanh(ratio), asinh(ratio), acosh(ratio + 2), atanh(ratio)
  FROM ratios;
-- fails
SELECT asin(angle) FROM angles;
-- fails
SELECT sin(wide) FROM positives;

SELECT count(DISTINCT r) > 1, min(r) >= 0, max(r) < 1 FROM (SELECT random() AS r FROM angles) AS v;

SELECT width_bucket(exact, 0, 100, 8), width_bucket(exact, 64, 0.5, 3),
  width_bucket(wide, 0, 100, 8), width_bucket(wide, 64, 0.5, 3) FROM positives WHERE exact <> 'NaN';
-- fails
SELECT width_bucket(1.5, 2, 2, 4);
