-- Subqueries, orders and documents in which a row would go wrong without special care.

-- case: no row, where the output is a subquery of the outer row
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT (SELECT MAX(stars) FROM reviews r WHERE r.customer_id = c.id) FROM items i WHERE i.qty = c.id LIMIT 1) AS x,
       c.id IN ((SELECT o.amount FROM orders o WHERE o.customer_id = c.id)) AS is_among
FROM customers c;

-- case: the first row of all, whose first window function is NULL
-- warns: join-on-constants
-- may scan
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT id FROM (SELECT id, LAG(stars) OVER (ORDER BY id) AS before, ROW_NUMBER() OVER (ORDER BY id) AS n FROM reviews) d WHERE n = 1) AS x
FROM customers c;

-- case: an order in brackets
CREATE MATERIALIZED VIEW v AS (SELECT id FROM orders ORDER BY amount DESC, id) LIMIT 2;

-- case: the latest children of each, from a derived table that is linked to the outer query
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT JSON_ARRAYAGG(t.id) FROM (SELECT o.id FROM orders o WHERE o.customer_id = c.id AND c.name IS NOT NULL ORDER BY o.id DESC LIMIT 2) t) AS latest
FROM customers c;

-- case: parts of a derived UNION ALL whose links differ in their own sides
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT COUNT(*) FROM (SELECT o.id FROM orders o WHERE o.customer_id = c.id AND o.customer_id = c.region_id
                                    UNION ALL SELECT r.id FROM reviews r WHERE r.customer_id = c.id AND r.product_id = c.region_id) u) AS n
FROM customers c;

-- case: a subquery by primary key as the outer side of a link
CREATE MATERIALIZED VIEW v AS
SELECT c.id, (SELECT COUNT(*) FROM orders WHERE customer_id = (SELECT referrer_id FROM customers WHERE id = c.referrer_id)) AS n FROM customers c;

-- case: a literal beside a document
CREATE MATERIALIZED VIEW v AS
SELECT id, JSON_OBJECT('j': CASE WHEN amount > 1 THEN JSON_OBJECT('x': 1) ELSE '{}' END) AS x FROM orders;

-- case: a bare column in YQL
CREATE MATERIALIZED VIEW v AS SELECT id FROM orders ORDER BY #[ -id ]# LIMIT 2;
CREATE MATERIALIZED VIEW w AS SELECT customer_id, COUNT(*) AS n FROM orders GROUP BY customer_id, #[ status ]#;

-- case: a sum of literals beside a Decimal
CREATE MATERIALIZED VIEW v AS SELECT id FROM orders WHERE total BETWEEN 0.3 - 0.2 AND 0.15 + 0.05;

-- case: the only row of a level, joined by a column, starts no scan
CREATE MATERIALIZED VIEW v AS
SELECT c.id, top.amount FROM customers c
LEFT JOIN (SELECT customer_id, amount FROM orders ORDER BY amount DESC, id LIMIT 1) top ON top.customer_id = c.id;
CREATE MATERIALIZED VIEW w AS
SELECT o.id FROM orders o JOIN (SELECT MAX(amount) AS most FROM orders) t ON t.most = o.amount;
