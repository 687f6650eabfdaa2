-- Groups that are computed afresh at each change.

-- case: by one column that may be NULL
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' AS
SELECT status, COUNT(*) AS n, SUM(amount) AS amount, SUM(total) AS total, AVG(weight) AS weight, MAX(placed) AS latest,
       COUNT(DISTINCT customer_id) AS buyers, SUM(DISTINCT amount) AS amounts, STDDEV_POP(amount) AS spread,
       MAX_BY(COALESCE(amount, 0), id) AS last, BOOL_AND(amount > 0) AS positive
FROM orders GROUP BY status HAVING COUNT(*) > 1;

-- case: by a prefix of the key, over a join
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' AS
SELECT i.order_id, SUM(i.qty * p.price) AS cost FROM items i JOIN products p ON p.id = i.product_id GROUP BY i.order_id;

-- case: with keys that are computed, floats, or of another table
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' AS
SELECT CAST(o.placed AS Date) AS day, o.weight, c.name, o.customer_id, COUNT(*) AS n
FROM orders o LEFT JOIN customers c ON c.id = o.customer_id GROUP BY 1, 2, 3, 4;

-- case: by the key of a table that is not the first
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' AS
SELECT c.id, c.name, COUNT(*) FILTER (WHERE o.status = 'paid') AS paid
FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY c.id, c.name;

-- case: over a left join, under a declared key
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' PRIMARY KEY (n, category, price) AS
SELECT p.price, p.category, COUNT(r.id) AS n FROM products p LEFT JOIN reviews r ON r.product_id = p.id GROUP BY 1, 2;

-- case: DISTINCT
CREATE MATERIALIZED VIEW v OPTIONS RECOMPUTE 'true' AS SELECT DISTINCT stars, customer_id FROM reviews;
