-- A customer's orders. With this key they are one range of the table, in the order of time.
CREATE MATERIALIZED VIEW customer_orders PRIMARY KEY (customer_id, placed_at, id) AS
SELECT o.customer_id, o.placed_at, o.id, o.status, o.total,
       (SELECT SUM(l.quantity) FROM order_lines l WHERE l.order_id = o.id) AS items
FROM orders o;

-- A product with its seller, its review count and its average.
CREATE MATERIALIZED VIEW product_cards AS
SELECT p.id, p.title, s.name AS seller, p.price, p.stock, COALESCE(r.reviews, 0) AS reviews, r.stars
FROM products p
JOIN sellers s ON s.id = p.seller_id
LEFT JOIN (SELECT product_id, COUNT(*) AS reviews, AVG(stars) AS stars FROM reviews GROUP BY product_id) r
       ON r.product_id = p.id;

-- Revenue by seller and day, in UTC. One order may hold the products of several sellers.
CREATE MATERIALIZED VIEW seller_revenue AS
SELECT s.id AS seller_id, CAST(o.paid_at AS Date) AS day, s.name AS seller,
       SUM(l.quantity) AS items, SUM(l.quantity * l.price) AS revenue
FROM order_lines l
JOIN orders o ON o.id = l.order_id
JOIN products p ON p.id = l.product_id
JOIN sellers s ON s.id = p.seller_id
WHERE o.status = 'paid'
GROUP BY s.id, day;

-- An order as one JSON document, which the app sends as it is.
CREATE MATERIALIZED VIEW order_documents AS
SELECT o.id, JSON_OBJECT(
         'id': o.id, 'customer': c.name, 'status': o.status, 'placed_at': o.placed_at, 'total': o.total,
         'lines': COALESCE((SELECT JSON_ARRAYAGG(JSON_OBJECT('title': p.title, 'quantity': l.quantity, 'price': l.price)
                                                 ORDER BY l.product_id)
                            FROM order_lines l JOIN products p ON p.id = l.product_id
                            WHERE l.order_id = o.id), JSON_ARRAY())) AS document
FROM orders o JOIN customers c ON c.id = o.customer_id;

-- Each customer, with their latest order if they have one.
CREATE MATERIALIZED VIEW latest_orders AS
SELECT c.id AS customer_id, c.name AS customer, o.id AS order_id, o.placed_at, o.status, o.total
FROM customers c
LEFT JOIN (SELECT id, customer_id, placed_at, status, total,
                  ROW_NUMBER() OVER (PARTITION BY customer_id ORDER BY placed_at DESC) AS place
           FROM orders) o
       ON o.customer_id = c.id AND o.place = 1;

-- Products with no stock.
CREATE MATERIALIZED VIEW sold_out AS
SELECT p.id, p.title, s.name AS seller
FROM products p JOIN sellers s ON s.id = p.seller_id
WHERE p.stock = 0;
