-- More ways to group.

-- case: by position, with HAVING on an alias
CREATE MATERIALIZED VIEW v AS
SELECT status, customer_id % 2 AS odd, SUM(amount) AS total_amount FROM orders GROUP BY 1, 2 HAVING total_amount > 1;

-- case: a key that is not selected
CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM orders GROUP BY status;

-- case: an expression over a key
CREATE MATERIALIZED VIEW v AS SELECT customer_id + 1 AS next, MAX(status) AS last FROM orders GROUP BY customer_id;

-- case: several distinct aggregates beside others
CREATE MATERIALIZED VIEW v AS
SELECT status, COUNT(DISTINCT customer_id) AS buyers, SUM(DISTINCT amount) AS amounts, AVG(DISTINCT amount) AS mean,
       SUM(amount) AS amount, MIN(DISTINCT amount) AS least, COUNT(DISTINCT amount) FILTER (WHERE amount > 0) AS positive
FROM orders GROUP BY status;

-- case: only a distinct count, of all rows
CREATE MATERIALIZED VIEW v AS SELECT COUNT(DISTINCT customer_id) AS buyers FROM orders;

-- case: HAVING with no GROUP BY
CREATE MATERIALIZED VIEW v AS SELECT SUM(amount) AS amount FROM orders HAVING COUNT(*) > 2;

-- case: truth values
CREATE MATERIALIZED VIEW v AS
SELECT level, BOOL_AND(done) AS all_done, BOOL_OR(done) AS any_done, COUNT_IF(n > 0) AS positive, MAX(done) AS most
FROM events GROUP BY level;

-- case: by a truth value, over a key that may be NULL
CREATE MATERIALIZED VIEW v AS SELECT done, MIN(code) AS first, SUM(level) AS level, MAX(seen) AS seen FROM events GROUP BY done;

-- case: the value of the last row
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, MAX_BY(COALESCE(status, '-'), id) AS last, MIN_BY(COALESCE(amount, 0), id) AS first FROM orders GROUP BY customer_id;

-- case: over UNION ALL
CREATE MATERIALIZED VIEW v AS
SELECT who, COUNT(*) AS n, SUM(points) AS points, MAX(kind) AS kind FROM (
  SELECT customer_id AS who, amount AS points, 'order' AS kind FROM orders
  UNION ALL SELECT customer_id AS who, stars AS points, 'review' AS kind FROM reviews
) activity GROUP BY who;

-- case: UNION ALL of roll-ups
CREATE MATERIALIZED VIEW v AS
SELECT status, COUNT(*) AS n FROM orders GROUP BY status UNION ALL SELECT 'all' AS status, COUNT(*) AS n FROM orders;

-- case: UNION, and then UNION ALL
CREATE MATERIALIZED VIEW v AS
SELECT name FROM customers UNION SELECT name FROM products UNION ALL SELECT title AS name FROM regions;

-- case: DISTINCT over groups
CREATE MATERIALIZED VIEW v AS SELECT DISTINCT COUNT(*) AS n FROM orders GROUP BY customer_id;

-- case: two roll-ups joined to one table
CREATE MATERIALIZED VIEW v AS
WITH sold AS (SELECT product_id, SUM(qty) AS qty FROM items GROUP BY product_id),
     rated AS (SELECT product_id, AVG(stars) AS stars, 1 AS one FROM reviews GROUP BY product_id HAVING COUNT(*) > 1)
SELECT p.id, s.qty, r.stars, r.one
FROM products p LEFT JOIN sold s ON s.product_id = p.id LEFT JOIN rated r ON r.product_id = p.id;

-- case: rows joined to their group's maximum
CREATE MATERIALIZED VIEW v AS
SELECT o.id, o.amount FROM orders o
JOIN (SELECT customer_id, MAX(amount) AS most FROM orders GROUP BY customer_id) m
  ON m.customer_id = o.customer_id AND m.most = o.amount;

-- case: joined by an aggregate
CREATE MATERIALIZED VIEW v AS
SELECT r.id, g.status FROM regions r JOIN (SELECT status, COUNT(*) AS n FROM orders GROUP BY status) g ON g.n = r.id;

-- case: groups first, and then their names
CREATE MATERIALIZED VIEW v AS
SELECT c.name, g.n FROM (SELECT customer_id, COUNT(*) AS n FROM orders GROUP BY customer_id) g
JOIN customers c ON c.id = g.customer_id;

-- case: one WITH query read twice
CREATE MATERIALIZED VIEW v AS
WITH bought AS (SELECT customer_id, COUNT(*) AS n FROM orders GROUP BY customer_id)
SELECT c.id, own.n AS own, theirs.n AS theirs
FROM customers c LEFT JOIN bought own ON own.customer_id = c.id LEFT JOIN bought theirs ON theirs.customer_id = c.referrer_id;

-- case: a share of the grand total
-- warns: join-on-constants
CREATE MATERIALIZED VIEW v AS
SELECT g.status, g.n * 100 / t.n AS percent
FROM (SELECT status, COUNT(*) AS n FROM orders GROUP BY status) g CROSS JOIN (SELECT COUNT(*) AS n FROM orders) t;

-- case: a roll-up of a roll-up, as two views
CREATE MATERIALIZED VIEW daily AS
SELECT CAST(placed AS Date) AS day, status, SUM(total) AS revenue FROM orders GROUP BY day, status;
CREATE MATERIALIZED VIEW monthly AS
SELECT DATE_TRUNC('month', day) AS month, SUM(revenue) AS revenue FROM daily GROUP BY month HAVING SUM(revenue) > 0.15;

-- case: a declared key and an index
CREATE MATERIALIZED VIEW v PRIMARY KEY (n, customer_id) INDEX by_amount ON (amount) AS
SELECT customer_id, COUNT(*) AS n, SUM(amount) AS amount FROM orders GROUP BY customer_id;

-- case: a line's key as a maximum
CREATE MATERIALIZED VIEW v AS SELECT order_id, MAX(line) AS last, MIN(order_id) AS same FROM items GROUP BY order_id;

-- case: by the whole primary key
CREATE MATERIALIZED VIEW v AS SELECT line, order_id, qty, COUNT(*) AS n FROM items GROUP BY line, order_id, qty;

-- case: three tables, and a filter on the last
CREATE MATERIALIZED VIEW v AS
SELECT p.category, SUM(i.qty * p.price) AS revenue, COUNT(DISTINCT o.customer_id) AS buyers
FROM orders o JOIN items i ON i.order_id = o.id JOIN products p ON p.id = i.product_id
WHERE p.price IS NOT NULL GROUP BY p.category;

-- case: by a float, and its extremes
CREATE MATERIALIZED VIEW v AS SELECT weight, COUNT(*) AS n FROM orders GROUP BY weight;
CREATE MATERIALIZED VIEW extremes AS
SELECT status, MIN(weight) AS least, MAX(weight * amount) AS most, COUNT(DISTINCT weight) AS kinds FROM orders GROUP BY status;

-- case: recomputed beside folded and distinct
-- warns: recomputed-aggregate
CREATE MATERIALIZED VIEW v AS
SELECT status, COALESCE(VAR_POP(COALESCE(amount, 0)), 0) + COUNT(*) AS mixed, COUNT(DISTINCT customer_id) AS buyers
FROM orders GROUP BY status;
CREATE MATERIALIZED VIEW overall AS SELECT COALESCE(STDDEV_POP(amount) FILTER (WHERE status = 'paid'), -1) AS spread FROM orders;

-- case: differences of counts, and of sums of small unsigned numbers
CREATE MATERIALIZED VIEW v AS
SELECT done, COUNT(n) - COUNT(*) AS unknown, COUNT(*) - 3 AS over, SUM(level) - 300 AS level FROM events
GROUP BY done HAVING COUNT(seen) - COUNT(*) <= 0;

-- case: a sum of decimals beside their maximum
CREATE MATERIALIZED VIEW v AS SELECT status, SUM(total) - MAX(total) AS others FROM orders GROUP BY status;

-- case: the deviation of one value
-- warns: recomputed-aggregate
CREATE MATERIALIZED VIEW v AS SELECT customer_id, STDDEV(amount) AS spread FROM orders GROUP BY customer_id;
