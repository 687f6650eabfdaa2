-- More of the SQL that people write. tests/engine/view_cases.py has the format and the tables.

-- case: USING, with the shared column once in a star
CREATE MATERIALIZED VIEW v AS
SELECT * FROM customers JOIN regions USING (id);

-- case: USING in a left join, then in an inner one
CREATE MATERIALIZED VIEW v AS
SELECT id, title, p.name, amount FROM orders LEFT JOIN regions USING (id) JOIN products p USING (id);

-- case: USING two columns that are no key
CREATE MATERIALIZED VIEW v AS
SELECT product_id, customer_id, a.stars, b.stars AS other FROM reviews a LEFT JOIN reviews b USING (product_id, customer_id);

-- case: a star over three tables
CREATE MATERIALIZED VIEW v AS
SELECT * FROM items JOIN products ON products.id = product_id LEFT JOIN events ON code = category;

-- case: commas, with a table that only a later one leads to
CREATE MATERIALIZED VIEW v AS
SELECT r.title, o.amount FROM regions r, orders o, customers c WHERE o.customer_id = c.id AND c.region_id = r.id;

-- case: commas beside a left join
CREATE MATERIALIZED VIEW v AS
SELECT i.qty, p.name, c.name AS buyer FROM items i, products p, orders o LEFT JOIN customers c ON c.id = o.customer_id
WHERE i.product_id = p.id AND o.id = i.order_id;

-- case: an inner join in parentheses, on the right of a left join
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.name, r.title FROM orders o LEFT JOIN (customers c JOIN regions r ON r.id = c.region_id) ON c.id = o.customer_id;

-- case: a left join in parentheses, entered by its second table
CREATE MATERIALIZED VIEW v AS
SELECT r.title, o.amount, i.qty FROM regions r
LEFT JOIN (orders o JOIN customers c ON c.id = o.customer_id LEFT JOIN items i ON i.order_id = o.id AND i.qty > c.id - 2) ON c.region_id = r.id;

-- case: a left join with a condition on the right table
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.name FROM orders o LEFT JOIN customers c ON c.id = o.customer_id AND (c.referrer_id IS NULL OR c.name = 'a');

-- case: a left join with a condition on the column that it looks up
CREATE MATERIALIZED VIEW v AS
SELECT c.name, o.amount FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND o.customer_id <> 2;

-- case: a left join with a condition on the left table
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.name FROM orders o LEFT JOIN customers c ON c.id = o.customer_id AND o.status = 'paid';

-- case: a left join with a condition on both tables
CREATE MATERIALIZED VIEW v AS
SELECT p.name, w.stars FROM products p LEFT JOIN reviews w ON w.product_id = p.id AND (w.stars >= p.price OR p.price IS NULL);

-- case: left joins in a row, with each kind of condition
CREATE MATERIALIZED VIEW v AS
SELECT i.qty, o.amount, c.name, r.title FROM items i
LEFT JOIN orders o ON o.id = i.order_id AND o.amount <> i.qty
LEFT JOIN customers c ON c.id = o.customer_id AND o.weight > 0 AND c.name IS NOT NULL
LEFT JOIN regions r ON r.id = c.region_id AND i.line < 3;

-- case: left joins whose conditions are constant
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.name, p.price FROM orders o
LEFT JOIN customers c ON c.id = o.customer_id AND 1 = 0 LEFT JOIN products p ON p.id = o.amount AND TRUE;

-- case: a left join on a part of the key and a constant
CREATE MATERIALIZED VIEW v AS
SELECT o.id, i.qty FROM orders o LEFT JOIN items i ON i.order_id = o.id AND i.line = 1;

-- case: an inner join after a left join, with a condition on its table
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.name, p.price FROM orders o LEFT JOIN customers c ON c.id = o.customer_id
JOIN products p ON p.id = o.amount AND (c.name IS NULL OR c.name <> p.name);

-- case: conditions on both tables, with a nullable key
CREATE MATERIALIZED VIEW v AS
SELECT e.code, f.code AS other FROM events e LEFT JOIN events f ON f.n = e.n AND f.level IS DISTINCT FROM e.level;

-- case: a derived table with a join, on the right of a left join
CREATE MATERIALIZED VIEW v AS
SELECT o.id, d.name, d.title FROM orders o
LEFT JOIN (SELECT c.id, c.name, r.title FROM customers c JOIN regions r ON r.id = c.region_id) d ON d.id = o.customer_id;

-- case: constants of a derived table are NULL where it has no row
CREATE MATERIALIZED VIEW v AS
SELECT c.id, d.one, d.word, d.status, d.unpriced FROM customers c
LEFT JOIN (SELECT customer_id, 1 AS one, 'x' AS word, COALESCE(status, '?') AS status, amount IS NULL AS unpriced FROM orders) d
ON d.customer_id = c.id;

-- case: a derived table's constant in ON and in WHERE
CREATE MATERIALIZED VIEW v AS
SELECT o.id, d.name FROM orders o LEFT JOIN (SELECT id, name, 2 AS two FROM customers) d ON d.id = o.customer_id AND d.two > o.amount
WHERE d.two IS NULL OR o.status = 'paid';

-- case: WITH queries that read each other, and one that is read twice
CREATE MATERIALIZED VIEW v AS
WITH named (who, label) AS (SELECT id, name FROM customers WHERE name IS NOT NULL),
     pairs AS (SELECT c.id, n.label FROM customers c LEFT JOIN named n ON n.who = c.referrer_id)
SELECT p.*, n.label AS own FROM pairs p LEFT JOIN named n ON n.who = p.id ORDER BY p.id;

-- case: an anti-join
CREATE MATERIALIZED VIEW v AS
SELECT c.name FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.id IS NULL;

-- case: an anti-join with a condition on both tables: each customer's last order
CREATE MATERIALIZED VIEW v AS
SELECT a.customer_id, a.amount FROM orders a LEFT JOIN orders b ON b.customer_id = a.customer_id AND b.id > a.id WHERE b.id IS NULL;

-- case: an anti-join by a derived table's constant
CREATE MATERIALIZED VIEW v AS
SELECT c.name FROM customers c LEFT JOIN (SELECT customer_id, 1 AS hit FROM orders) d ON d.customer_id = c.id WHERE d.hit IS NULL;

-- case: no anti-join: the tested column may be NULL in a partner
CREATE MATERIALIZED VIEW v AS
SELECT c.name FROM customers c LEFT JOIN orders o ON o.customer_id = c.id WHERE o.status IS NULL;

-- case: no anti-join: the tested key may be NULL in a partner
CREATE MATERIALIZED VIEW v AS
SELECT c.id, e.level FROM customers c LEFT JOIN events e ON e.n = c.id WHERE e.code IS NULL;

-- case: a full join, written as two parts
CREATE MATERIALIZED VIEW v AS
SELECT c.name, r.title FROM customers c LEFT JOIN regions r ON r.id = c.region_id
UNION ALL SELECT c.name, r.title FROM regions r LEFT JOIN customers c ON c.region_id = r.id WHERE c.id IS NULL;

-- case: parts with keys of different shapes and types
CREATE MATERIALIZED VIEW v AS
SELECT qty AS n FROM items UNION ALL SELECT rate AS n FROM rates UNION ALL SELECT n FROM events UNION ALL SELECT price + 1 FROM products;

-- case: parts that give the same rows
CREATE MATERIALIZED VIEW v AS
SELECT id, name FROM customers UNION ALL SELECT id, name FROM customers;

-- case: parts with NULL for what they lack
CREATE MATERIALIZED VIEW v AS
SELECT id, NULL AS placed, name, NULL AS total FROM products UNION ALL SELECT id, placed, NULL, total FROM orders;

-- case: parts whose constants do not tell them apart
CREATE MATERIALIZED VIEW v AS
SELECT 'x' AS kind, id FROM regions UNION ALL SELECT 'y', id FROM products UNION ALL SELECT 'x', id FROM customers;

-- case: parts with keys of two integer types in one output
CREATE MATERIALIZED VIEW v AS
SELECT o.id, i.qty FROM orders o JOIN items i ON i.order_id = o.id UNION ALL SELECT n AS id, level AS qty FROM events;

-- case: a derived union of integers and doubles
CREATE MATERIALIZED VIEW v AS
SELECT u.x / 2 AS half FROM (SELECT amount AS x FROM orders UNION ALL SELECT weight AS x FROM orders) u WHERE u.x / 2 <> 0;

-- case: a derived union that is joined
CREATE MATERIALIZED VIEW v AS
SELECT u.kind, u.stars, p.name FROM (SELECT 'item' AS kind, product_id, qty AS stars FROM items UNION ALL SELECT 'review', product_id, stars FROM reviews) u
LEFT JOIN products p ON p.id = u.product_id AND u.kind <> p.category;

-- case: a derived union on the right of an inner join, by columns of two types
CREATE MATERIALIZED VIEW v AS
SELECT r.title, u.what FROM regions r JOIN (SELECT region_id AS n, name AS what FROM customers UNION ALL SELECT n, ref AS what FROM events) u ON u.n = r.id;

-- case: a derived union with a part that has only NULL
CREATE MATERIALIZED VIEW v AS
SELECT id, COALESCE(amount, 0) + 1 AS amount FROM (SELECT id, amount FROM orders UNION ALL SELECT id, NULL FROM regions) u WHERE id < 4;

-- case: a self-join, twice over
CREATE MATERIALIZED VIEW v AS
SELECT c.name, p.name AS referrer, g.name AS theirs FROM customers c
LEFT JOIN customers p ON p.id = c.referrer_id AND p.id <> c.id LEFT JOIN customers g ON g.id = p.referrer_id;

-- case: a self-join that pairs rows
CREATE MATERIALIZED VIEW v AS
SELECT a.product_id, b.product_id AS bought_with FROM items a JOIN items b ON b.order_id = a.order_id AND a.line < b.line;

-- case: a join on an earlier column plus a constant
CREATE MATERIALIZED VIEW v AS
SELECT a.id, b.amount - a.amount AS growth FROM orders a LEFT JOIN orders b ON b.id = a.id + 1;

-- case: a join on the joined column minus a constant
CREATE MATERIALIZED VIEW v AS
SELECT p.id, o.id AS order_id FROM products p LEFT JOIN orders o ON o.amount - 1 = p.id;

-- case: a join on sums of two types
CREATE MATERIALIZED VIEW v AS
SELECT e.code, o.status FROM events e JOIN orders o ON 3 - o.amount = e.n + 1;

-- case: a join on a sum that exceeds its column's type
CREATE MATERIALIZED VIEW v AS
SELECT c.id, e.code, f.code AS other FROM customers c LEFT JOIN events e ON CAST(e.level AS INTEGER) - 254 = c.id LEFT JOIN events f ON f.level = c.id - 2;

-- case: a join on an earlier day minus an interval
CREATE MATERIALIZED VIEW v AS
SELECT d.day, d.rate - b.rate AS change FROM rates d LEFT JOIN rates b ON b.day = d.day - INTERVAL '1' DAY;

-- case: a join on the joined time plus an interval
CREATE MATERIALIZED VIEW v AS
SELECT o.id, e.code FROM orders o JOIN events e ON e.seen + INTERVAL '30' MINUTE = o.placed;

-- case: a join on an earlier number as text
CREATE MATERIALIZED VIEW v AS
SELECT o.id, e.code FROM orders o LEFT JOIN events e ON e.ref = CAST(o.id AS VARCHAR);

-- case: a join on the joined number as text
CREATE MATERIALIZED VIEW v AS
SELECT e.ref, o.amount FROM events e LEFT JOIN orders o ON CAST(o.id AS VARCHAR) = e.ref;

-- case: a join on a widening cast, on each side
CREATE MATERIALIZED VIEW v AS
SELECT e.code, p.name, f.code AS other FROM events e JOIN products p ON p.id = CAST(e.n AS BIGINT) LEFT JOIN events f ON CAST(f.level AS BIGINT) = p.price;

-- case: a join on text before an earlier number
CREATE MATERIALIZED VIEW v AS
SELECT o.id, e.code FROM orders o JOIN events e ON e.ref = 'order-' || CAST(o.id AS VARCHAR);

-- case: a join on text before the joined number
CREATE MATERIALIZED VIEW v AS
SELECT e.ref, o.amount FROM events e LEFT JOIN orders o ON e.ref = 'order-' || CAST(o.id AS VARCHAR);

-- case: a join on text around a column, on each side
CREATE MATERIALIZED VIEW v AS
SELECT c.id, e.code, p.price FROM customers c LEFT JOIN events e ON e.ref = '<' || c.name || '>' LEFT JOIN products p ON '<' || p.name || '>' = e.ref;

-- case: a join on a time cast to its day
CREATE MATERIALIZED VIEW v AS
SELECT o.id, o.amount * r.rate AS converted FROM orders o LEFT JOIN rates r ON r.day = CAST(o.placed AS Date);

-- case: a join on a time cast to its day, whose table is written second
CREATE MATERIALIZED VIEW v AS
SELECT r.day, o.id FROM rates r JOIN orders o ON CAST(o.placed AS Date) = r.day;

-- case: a join on a time cut to its week, and to its month
CREATE MATERIALIZED VIEW v AS
SELECT o.id, w.rate, m.rate AS monthly FROM orders o
LEFT JOIN rates w ON w.day = DATE_TRUNC('week', o.placed) LEFT JOIN rates m ON DATE_TRUNC('month', o.placed) = m.day AND m.rate <> o.amount;

-- case: a join on a cut time of a joined table
CREATE MATERIALIZED VIEW v AS
SELECT i.qty, r.rate FROM items i JOIN orders o ON o.id = i.order_id JOIN rates r ON r.day = DATE_TRUNC('day', o.placed);

-- case: a join on a derived table's sum
CREATE MATERIALIZED VIEW v AS
SELECT p.id, d.stars FROM products p LEFT JOIN (SELECT product_id + 1 AS next, stars FROM reviews) d ON d.next = p.id;

-- case: an equality that can only be a further condition
CREATE MATERIALIZED VIEW v AS
SELECT c.id, e.code FROM customers c LEFT JOIN events e ON e.n = c.id AND Unicode::ToLower(e.code) = Unicode::ToLower(c.name);

-- case: DATE_TRUNC and EXTRACT
CREATE MATERIALIZED VIEW v AS
SELECT DATE_TRUNC('second', placed) AS s, DATE_TRUNC('minute', placed) AS m, DATE_TRUNC('hour', placed) AS h, DATE_TRUNC('day', placed) AS d,
       DATE_TRUNC('week', placed) AS w, DATE_TRUNC('month', placed) AS mo, DATE_TRUNC('quarter', placed) AS q, DATE_TRUNC('year', placed) AS y,
       EXTRACT(MONTH FROM placed) AS month, EXTRACT(ISODOW FROM placed) AS weekday, EXTRACT(DOY FROM placed) AS doy
FROM orders;

-- case: NULLIF, and division by zero
CREATE MATERIALIZED VIEW v AS
SELECT NULLIF(amount, 1) AS a, NULLIF(amount, customer_id) AS b, NULLIF(status, 'new') AS c, 7 / NULLIF(amount, 0) AS d,
       amount % 2 AS e, CASE amount WHEN 1 THEN 'one' WHEN customer_id THEN 'same' ELSE status END AS f
FROM orders;

-- case: IN and NOT IN with NULL
CREATE MATERIALIZED VIEW v AS
SELECT amount NOT IN (1, NULL) AS a, amount IN (1, NULL) AS b, amount NOT IN (1, 2) AS c, amount NOT IN (customer_id, 3) AS d,
       status NOT IN ('new', 'x') AS e, amount NOT BETWEEN customer_id AND 2 AS f
FROM orders;

-- case: NOT IN drops a NULL
CREATE MATERIALIZED VIEW v AS
SELECT id FROM orders WHERE amount NOT IN (0, customer_id) OR status NOT IN ('paid', 'x');

-- case: NOT LIKE drops a NULL
CREATE MATERIALIZED VIEW v AS
SELECT code, ref LIKE '_2' AS a, code ILIKE 'a' AS b, ref NOT LIKE '%' || code || '>' AS c FROM events WHERE ref NOT LIKE 'order%';

-- case: truth values
CREATE MATERIALIZED VIEW v AS
SELECT done IS TRUE AS a, done IS NOT FALSE AS b, NOT done AS c, done OR n > 1 AND NOT n = 3 AS d, n IS NOT DISTINCT FROM level AS e
FROM events WHERE done OR done IS NULL;

-- case: Decimal literals
CREATE MATERIALIZED VIEW v AS
SELECT id, total + 0.5 AS more, total * 2 AS twice, COALESCE(total, 0) AS known FROM orders
WHERE total > 0.15 OR total IN (-7.25, 3) OR total IS NULL;

-- case: time literals
CREATE MATERIALIZED VIEW v AS
SELECT id, placed + INTERVAL '1 day 12 hours' AS due, placed < TIMESTAMP '2024-02-01 00:30:00' AS early, COALESCE(placed, '2020-01-01') AS known
FROM orders WHERE placed >= '2024-02-01' AND placed <> DATE '2024-02-01' OR placed BETWEEN '2024-01-31 12:00:00' AND '2024-02-01' OR placed IS NULL;

-- case: names for the outputs, after the view's
CREATE MATERIALIZED VIEW v (who, twice) AS SELECT name, id * 2 FROM customers;

-- case: a star over a view with added key columns
CREATE MATERIALIZED VIEW v AS SELECT * FROM sold WHERE qty IS NOT NULL;
CREATE MATERIALIZED VIEW sold AS SELECT p.name, i.qty FROM products p LEFT JOIN items i ON i.product_id = p.id;

-- case: a view with added key columns, on the right of a left join
CREATE MATERIALIZED VIEW opinions AS SELECT customer_id, stars FROM reviews UNION ALL SELECT customer_id, amount AS stars FROM orders;
CREATE MATERIALIZED VIEW v AS SELECT c.name, o.stars FROM customers c LEFT JOIN opinions o ON o.customer_id = c.id AND o.stars > c.id;

-- case: a join by an expression that a view computes
CREATE MATERIALIZED VIEW lowered AS SELECT Unicode::ToLower(code) AS word, n FROM events;
CREATE MATERIALIZED VIEW v AS SELECT p.id, l.n FROM products p JOIN lowered l ON l.word = p.name;

-- case: a declared key that starts with a joined column, and an index
CREATE MATERIALIZED VIEW v PRIMARY KEY (name, id) INDEX by_amount ON (amount) AS
SELECT o.id, c.name, o.amount FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;

-- case: a declared key that is the joined table's
CREATE MATERIALIZED VIEW v PRIMARY KEY (id) AS SELECT o.id, c.name FROM customers c JOIN orders o ON o.customer_id = c.id;

-- case: a declared key over parts
CREATE MATERIALIZED VIEW v PRIMARY KEY (kind, id) AS SELECT 1 AS kind, id, name FROM customers UNION ALL SELECT 2, id, name FROM products;

-- case: a table whose whole key is a constant
-- warns: join-on-constants
CREATE MATERIALIZED VIEW v AS
SELECT o.id, o.amount * r.price AS cost FROM orders o LEFT JOIN products r ON r.id = 2;

-- case: an inner join on a main key that is NULL reads no partner
CREATE MATERIALIZED VIEW v AS
SELECT e.n, p.price FROM events e JOIN products p ON p.name = e.code;
