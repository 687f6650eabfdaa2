-- Groups over joins to several rows.

-- case: an inner join from the parent
CREATE MATERIALIZED VIEW v AS
SELECT r.title, COUNT(*) AS n FROM regions r JOIN customers c ON c.region_id = r.id JOIN orders o ON o.customer_id = c.id GROUP BY 1;

-- case: a left join whose missing rows add nothing
CREATE MATERIALIZED VIEW v AS
SELECT p.category, COUNT(r.id) AS n, SUM(r.stars * p.price) AS worth, COUNT(*) FILTER (WHERE r.stars > 2 AND p.price > 0) AS good,
       COUNT(DISTINCT r.customer_id) AS authors, MAX_BY(p.id, r.id) AS last
FROM products p LEFT JOIN reviews r ON r.product_id = p.id AND r.stars <> p.price WHERE p.id > 1 GROUP BY p.category;

-- case: a left join whose missing rows count
CREATE MATERIALIZED VIEW v AS
SELECT p.id, p.name, COUNT(*) AS n, SUM(COALESCE(r.stars, 10)) AS stars, SUM(p.price) AS price
FROM products p LEFT JOIN reviews r ON r.product_id = p.id AND r.stars > 0 AND p.price < 5 GROUP BY p.id, p.name;

-- case: grouped and filtered by the joined table
CREATE MATERIALIZED VIEW v AS
SELECT o.status, MAX(o.total) AS total, COUNT(c.id) AS n FROM customers c LEFT JOIN orders o ON o.customer_id = c.id
WHERE o.total IS NULL OR o.total > 0.15 GROUP BY o.status;

-- case: parents with no children
CREATE MATERIALIZED VIEW v AS
SELECT c.region_id, COUNT(*) AS n FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND o.status = 'new'
WHERE o.id IS NULL GROUP BY 1;

-- case: a chain of left joins, and a table behind it
CREATE MATERIALIZED VIEW v AS
SELECT c.id, COUNT(o.id) AS lines, COUNT(DISTINCT o.id) AS bought, SUM(i.qty) AS qty, MAX(p.name) AS product
FROM customers c LEFT JOIN orders o ON o.customer_id = c.id LEFT JOIN items i ON i.order_id = o.id
LEFT JOIN products p ON p.id = i.product_id GROUP BY c.id;

-- case: a derived table with a constant on the right
CREATE MATERIALIZED VIEW v AS
SELECT c.name, SUM(x.one) AS n, COUNT(*) AS all_rows
FROM customers c LEFT JOIN (SELECT r.customer_id, 1 AS one FROM reviews r JOIN products p ON p.id = r.product_id) x
  ON x.customer_id = c.id GROUP BY c.name;

-- case: DISTINCT over a left join
CREATE MATERIALIZED VIEW v AS SELECT DISTINCT c.name, o.status FROM customers c LEFT JOIN orders o ON o.customer_id = c.id;

-- case: a table joined to itself
CREATE MATERIALIZED VIEW v AS
SELECT c.id, COUNT(*) AS n, COUNT(f.id) AS referred FROM customers c LEFT JOIN customers f ON f.referrer_id = c.id GROUP BY c.id;

-- case: two joins that multiply each other
-- warns: grouped-partners
CREATE MATERIALIZED VIEW v AS
SELECT p.id, COUNT(DISTINCT r.id) AS reviewed, SUM(i.qty) AS qty
FROM products p LEFT JOIN reviews r ON r.product_id = p.id LEFT JOIN items i ON i.product_id = p.id GROUP BY p.id;

-- case: a condition on both sides, where missing rows count
-- warns: grouped-partners
CREATE MATERIALIZED VIEW v AS
SELECT p.id, COUNT(*) AS n FROM products p LEFT JOIN reviews r ON r.product_id = p.id AND r.stars > p.price GROUP BY p.id;

-- case: a join by a sum, through a left join to several
-- warns: grouped-partners
CREATE MATERIALIZED VIEW v AS
SELECT p.category, COUNT(*) AS n
FROM orders o LEFT JOIN items i ON i.order_id = o.id JOIN products p ON i.product_id = p.id + 1 GROUP BY p.category;
