CREATE ASYNC MATERIALIZED VIEW order_list AS
  SELECT o.id AS id, c.name AS customer, o.amount AS amount
  FROM orders AS o
  LEFT JOIN customers AS c ON c.id = o.customer_id;

-- config.toml gives this view the key (status, id), so a row moves when its order's status changes.
CREATE ASYNC MATERIALIZED VIEW orders_by_status AS
  SELECT o.status AS status, o.id AS id, c.name AS customer
  FROM orders AS o
  LEFT JOIN customers AS c ON c.id = o.customer_id;

CREATE ASYNC HANDLER shop
  PROCESS order_list,
  PROCESS orders_by_status,
  INPUT orders CHANGEFEED feed AS STREAM,
  INPUT customers CHANGEFEED feed AS STREAM;
