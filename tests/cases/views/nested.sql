-- Subqueries, documents and windows, as services first ask for them.

-- case: counts in correlated subqueries
CREATE MATERIALIZED VIEW v AS
SELECT p.id, p.name, (SELECT COUNT(*) FROM reviews r WHERE r.product_id = p.id) AS review_count,
       (SELECT SUM(i.qty) FROM items i WHERE i.product_id = p.id) AS sold
FROM products p;

-- case: EXISTS
CREATE MATERIALIZED VIEW v AS
SELECT c.id, c.name FROM customers c WHERE EXISTS (SELECT 1 FROM orders o WHERE o.customer_id = c.id AND o.status = 'paid');

-- case: NOT EXISTS
CREATE MATERIALIZED VIEW v AS
SELECT p.id FROM products p WHERE NOT EXISTS (SELECT 1 FROM items i WHERE i.product_id = p.id AND i.qty > 0);

-- case: IN a subquery
CREATE MATERIALIZED VIEW v AS
SELECT id, amount FROM orders WHERE customer_id IN (SELECT id FROM customers WHERE name <> 'b');

-- case: children as a JSON array
CREATE MATERIALIZED VIEW v AS
SELECT o.id, o.status,
       (SELECT JSON_ARRAYAGG(JSON_OBJECT('line': i.line, 'product': p.name, 'qty': i.qty) ORDER BY i.line)
        FROM items i LEFT JOIN products p ON p.id = i.product_id WHERE i.order_id = o.id) AS lines
FROM orders o;

-- case: a document of three levels, with empty arrays
CREATE MATERIALIZED VIEW v AS
SELECT c.id, JSON_OBJECT('name': c.name, 'orders': COALESCE((
         SELECT JSON_ARRAYAGG(JSON_OBJECT('id': o.id, 'quantities': COALESCE(
                  (SELECT JSON_ARRAYAGG(i.qty ORDER BY i.line) FROM items i WHERE i.order_id = o.id), JSON_ARRAY())) ORDER BY o.id)
         FROM orders o WHERE o.customer_id = c.id), JSON_ARRAY())) AS document
FROM customers c;

-- case: STRING_AGG
CREATE MATERIALIZED VIEW v AS
SELECT i.order_id, STRING_AGG(p.name, ', ' ORDER BY i.line) AS names FROM items i JOIN products p ON p.id = i.product_id GROUP BY i.order_id;

-- case: the latest child, by LIMIT 1
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT o.id FROM orders o WHERE o.customer_id = c.id ORDER BY o.placed DESC, o.id DESC LIMIT 1) AS last_order FROM customers c;

-- case: the top two of each group
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, id, amount, place
FROM (SELECT customer_id, id, amount, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY amount DESC, id) AS place FROM orders) ranked
WHERE place <= 2;

-- case: a running total, and the row before
CREATE MATERIALIZED VIEW v AS
SELECT id, customer_id, SUM(amount) OVER (PARTITION BY customer_id ORDER BY id) AS balance,
       LAG(amount) OVER (PARTITION BY customer_id ORDER BY id) AS previous
FROM orders;

-- case: a leaderboard
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, SUM(amount) AS amount FROM orders GROUP BY customer_id ORDER BY 2 DESC, 1 LIMIT 3;

-- case: a comparison with a subquery that is not correlated
-- warns: join-on-constants
CREATE MATERIALIZED VIEW v AS
SELECT id, amount FROM orders WHERE amount > (SELECT AVG(price) FROM products);
