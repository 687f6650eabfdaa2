CREATE ASYNC MATERIALIZED VIEW order_list AS
  SELECT o.id AS id, c.name AS customer, o.item AS item, o.status AS status, o.placed_at AS placed_at
  FROM orders AS o
  LEFT JOIN customers AS c ON c.id = o.customer_id;

CREATE ASYNC HANDLER shop
  PROCESS order_list,
  INPUT orders CHANGEFEED feed AS STREAM,
  INPUT customers CHANGEFEED feed AS STREAM;
