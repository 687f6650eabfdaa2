-- Subqueries in every place, and with every way of having no row or a NULL.

-- case: NOT IN, with NULL on both sides
-- may scan
CREATE MATERIALIZED VIEW v AS
SELECT id, amount NOT IN (SELECT qty FROM items WHERE line = 1) AS is_absent FROM orders;

-- case: a correlated IN as an output
CREATE MATERIALIZED VIEW v AS
SELECT o.id, o.amount IN (SELECT qty FROM items WHERE order_id = o.id) AS is_among FROM orders o;

-- case: under OR
CREATE MATERIALIZED VIEW v AS
SELECT id FROM customers c
WHERE name = 'a' OR NOT EXISTS (SELECT * FROM orders WHERE customer_id = c.id AND amount > 1)
   OR id IN (SELECT customer_id FROM reviews WHERE stars > 2);

-- case: a value by primary key needs no helper
CREATE MATERIALIZED VIEW v AS
SELECT o.id, (SELECT COALESCE(name, '?') FROM customers WHERE id = o.customer_id) AS customer,
       (SELECT (SELECT title FROM regions r WHERE r.id = c.region_id) FROM customers c WHERE c.id = o.customer_id) AS region,
       (SELECT COUNT(*) FROM items i WHERE i.order_id = o.id AND i.line = 1) AS first_lines
FROM orders o;

-- case: nested, and linked to the outermost query
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT COUNT(*) FROM orders o
              WHERE o.customer_id = c.id AND EXISTS (SELECT 1 FROM reviews r WHERE r.customer_id = c.id AND r.stars = o.amount)) AS n
FROM customers c;

-- case: a total of no rows, with HAVING, an outer value and a condition on the outer row alone
CREATE MATERIALIZED VIEW v AS
SELECT p.id,
       (SELECT COALESCE(MAX(stars), -1) + COUNT(*) * p.price FROM reviews r WHERE r.product_id = p.id AND p.name = 'a') AS score,
       (SELECT COUNT(*) FROM reviews r WHERE r.product_id = p.id HAVING COUNT(*) < 2) AS few,
       EXISTS (SELECT SUM(stars) FROM reviews r WHERE r.product_id = p.id) AS always,
       (SELECT COALESCE(VAR_POP(stars), -1.0) FROM reviews r WHERE r.product_id = p.id) AS spread
FROM products p;
-- warns: recomputed-aggregate

-- case: IN a query that groups
CREATE MATERIALIZED VIEW v AS
SELECT id FROM orders WHERE id IN (SELECT order_id FROM items GROUP BY order_id HAVING SUM(qty) > 1);

-- case: in a query that groups
CREATE MATERIALIZED VIEW v AS
SELECT o.customer_id, SUM((SELECT COUNT(*) FROM items i WHERE i.order_id = o.id)) AS lines,
       (SELECT name FROM customers c WHERE c.id = o.customer_id) AS name
FROM orders o GROUP BY o.customer_id
HAVING COUNT(*) > (SELECT COUNT(*) FROM reviews r WHERE r.customer_id = o.customer_id);

-- case: in the ON of a LEFT JOIN
CREATE MATERIALIZED VIEW v AS
SELECT c.id, o.id AS order_id
FROM customers c LEFT JOIN orders o ON o.customer_id = c.id AND EXISTS (SELECT 1 FROM items i WHERE i.order_id = o.id)
                                   AND NOT EXISTS (SELECT 1 FROM reviews r WHERE r.customer_id = c.id AND r.stars < 1);

-- case: in a derived table on the right of a LEFT JOIN
CREATE MATERIALIZED VIEW v AS
SELECT o.id, c.reviews
FROM orders o LEFT JOIN (SELECT id, (SELECT COUNT(*) FROM reviews r WHERE r.customer_id = c.id) AS reviews FROM customers c) c
  ON c.id = o.customer_id;

-- case: a UNION ALL in a subquery
CREATE MATERIALIZED VIEW v AS
SELECT p.id FROM products p
WHERE EXISTS (SELECT 1 FROM items WHERE product_id = p.id AND qty > 2 UNION ALL SELECT 1 FROM reviews WHERE product_id = p.id AND stars > 2);

-- case: one value by DISTINCT, beside an outer one
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT DISTINCT customer_id + 1 FROM orders o WHERE o.customer_id = c.id) AS next_id,
       (SELECT o.amount + c.region_id FROM orders o WHERE o.customer_id = c.id AND o.id < 2) AS mixed
FROM customers c;

-- case: the second child, and the first of all
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT COALESCE(status, c.name) FROM orders WHERE customer_id = c.id ORDER BY amount, id LIMIT 1 OFFSET 1) AS second,
       (SELECT id FROM reviews ORDER BY stars DESC, id LIMIT 1) AS best
FROM customers c;
-- warns: join-on-constants

-- case: IN the first rows of each outer row
CREATE MATERIALIZED VIEW v AS
SELECT o.id FROM orders o WHERE o.id IN (SELECT id FROM orders p WHERE p.customer_id = o.customer_id ORDER BY total DESC, id LIMIT 2);

-- case: EXISTS that is not correlated
-- may scan
CREATE MATERIALIZED VIEW v AS
SELECT id, EXISTS (SELECT 1 FROM reviews WHERE stars = 5) AS has_top_review FROM products;

-- case: outer values in an aggregate, and in conditions that are no equalities
CREATE MATERIALIZED VIEW v AS
SELECT p.id, (SELECT p.id + COUNT(*) + COALESCE(SUM(i.qty * p.price), 0) FROM items i WHERE i.product_id = p.id) AS worth FROM products p;
CREATE MATERIALIZED VIEW w AS
SELECT o.id, (SELECT o2.id FROM orders o2 WHERE o2.customer_id = o.customer_id AND o2.id < o.id AND o2.amount < c.region_id ORDER BY o2.id DESC LIMIT 1) AS before
FROM orders o JOIN customers c ON c.id = o.customer_id;
-- warns: grouped-partners
