CREATE MATERIALIZED VIEW order_list AS
SELECT o.id, c.name AS customer, o.item, o.status, o.placed_at
FROM orders o LEFT JOIN customers c ON c.id = o.customer_id;
