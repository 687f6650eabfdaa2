-- Windows, first rows, and aggregates that collect.

-- case: ranks, with ties and NULL
CREATE MATERIALIZED VIEW v AS
SELECT id, RANK() OVER w AS place, DENSE_RANK() OVER w AS dense, PERCENT_RANK() OVER w AS share, CUME_DIST() OVER w AS reach,
       SUM(total) OVER w AS with_peers, SUM(id) OVER (w RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) AS just_above,
       MAX(id) OVER (w RANGE BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS below
FROM orders WINDOW w AS (PARTITION BY status ORDER BY amount DESC);

-- case: neighbours and frames
CREATE MATERIALIZED VIEW v AS
SELECT id, LEAD(amount, 2, -1) OVER w AS later, FIRST_VALUE(placed) OVER w AS first, NTILE(2) OVER w AS half,
       LAST_VALUE(status) OVER (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS last,
       MIN(status) OVER (w ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) AS least,
       AVG(amount) OVER (w ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) AS mean
FROM orders WINDOW w AS (PARTITION BY customer_id ORDER BY status DESC NULLS FIRST, weight, id DESC);

-- case: a range of time
CREATE MATERIALIZED VIEW v AS
SELECT id, COUNT(*) OVER (ORDER BY placed RANGE INTERVAL '30' MINUTE PRECEDING) AS lately FROM orders;

-- case: several windows, one of them by a float and one of all rows
CREATE MATERIALIZED VIEW v AS
SELECT id, weight, COUNT(*) FILTER (WHERE amount > 0) OVER (PARTITION BY weight) AS positive,
       amount - MAX(amount) OVER () AS below, STDDEV_SAMP(amount) OVER (PARTITION BY weight) AS spread
FROM orders;

-- case: a window over groups
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, status, SUM(SUM(amount)) OVER (PARTITION BY customer_id ORDER BY status) AS running
FROM orders GROUP BY customer_id, status;

-- case: the first two ranks, with their ties
CREATE MATERIALIZED VIEW v AS
WITH ranked AS (SELECT r.*, DENSE_RANK() OVER (PARTITION BY product_id ORDER BY stars DESC) AS place FROM reviews r)
SELECT p.name, ranked.id, place FROM ranked JOIN products p ON p.id = ranked.product_id WHERE 3 > place;

-- case: the latest row of each, joined from the left
CREATE MATERIALIZED VIEW v AS
SELECT c.id, o.amount
FROM customers c
LEFT JOIN (SELECT customer_id, amount, ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY placed DESC, id) AS n FROM orders) o
  ON o.customer_id = c.id AND o.n = 1;

-- case: keyed by the place
CREATE MATERIALIZED VIEW v PRIMARY KEY (status, place) AS
SELECT * FROM (SELECT status, id, ROW_NUMBER() OVER (PARTITION BY status ORDER BY total, id DESC) AS place FROM orders) r
WHERE place BETWEEN 1 AND 3;

-- case: keyed by the source's key, as rows move between partitions
CREATE MATERIALIZED VIEW v PRIMARY KEY (id) AS
SELECT id, COUNT(*) OVER (PARTITION BY customer_id) AS siblings FROM orders;

-- case: LIMIT of a UNION ALL, and of DISTINCT
CREATE MATERIALIZED VIEW v AS
SELECT amount AS n FROM orders UNION ALL SELECT qty AS n FROM items ORDER BY n DESC LIMIT 3 OFFSET 1;
CREATE MATERIALIZED VIEW w AS
SELECT DISTINCT amount + 1 AS next FROM orders ORDER BY amount + 1 DESC LIMIT 1;

-- case: groups of first rows
CREATE MATERIALIZED VIEW v AS
SELECT status, COUNT(*) AS n FROM (SELECT * FROM orders ORDER BY weight DESC, id LIMIT 5) heaviest GROUP BY status;

-- case: collecting beside other aggregates
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, COUNT(DISTINCT amount) AS amounts, JSON_ARRAYAGG(amount ORDER BY status DESC, id) AS listed,
       JSON_ARRAYAGG(weight ORDER BY id) FILTER (WHERE amount > 0) AS weights,
       STRING_AGG(DISTINCT status, '' ORDER BY status) AS statuses
FROM orders GROUP BY customer_id;

-- case: an array over a LEFT JOIN keeps its NULL
CREATE MATERIALIZED VIEW v AS
SELECT c.id, JSON_OBJECT('name': c.name, 'orders': JSON_ARRAYAGG(o.id ORDER BY o.id DESC), 'pair': JSON_ARRAY(c.id, NULL, COUNT(o.id) > 1)) AS document
FROM customers c LEFT JOIN orders o ON o.customer_id = c.id GROUP BY c.id, c.name;

-- case: an array of all rows, and of each one's first rows
CREATE MATERIALIZED VIEW v AS
SELECT JSON_ARRAYAGG(name ORDER BY id) AS names FROM products;
CREATE MATERIALIZED VIEW w AS
SELECT p.id, (SELECT JSON_ARRAYAGG(id ORDER BY place)
              FROM (SELECT id, product_id, ROW_NUMBER() OVER (PARTITION BY product_id ORDER BY stars DESC, id) AS place FROM reviews) r
              WHERE r.product_id = p.id AND place <= 2) AS best
FROM products p;

-- case: DISTINCT in an aggregate that is recomputed
CREATE MATERIALIZED VIEW v AS
SELECT customer_id, VAR_POP(DISTINCT amount) AS spread FROM orders GROUP BY customer_id;
-- warns: recomputed-aggregate

-- case: an equality that every side of an OR has
CREATE MATERIALIZED VIEW v AS
SELECT i.order_id, i.line FROM items i, products p
WHERE (p.id = i.product_id AND p.price > 1) OR (p.id = i.product_id AND i.qty > 1);
