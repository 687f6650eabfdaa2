CREATE MATERIALIZED VIEW order_list AS
SELECT o.id, c.name AS customer, o.amount
FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;

-- Under this key the orders of one status are one range, and a row moves when its order's status changes.
CREATE MATERIALIZED VIEW orders_by_status PRIMARY KEY (status, id) AS
SELECT o.status, o.id, c.name AS customer
FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;
