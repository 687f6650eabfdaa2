-- One handler for each state that populate.py leaves behind.

CREATE ASYNC MATERIALIZED VIEW order_list AS
  SELECT o.id AS id, c.name AS customer, o.amount AS amount
  FROM orders AS o
  LEFT JOIN customers AS c ON c.id = o.customer_id;
CREATE ASYNC HANDLER plain PROCESS order_list,
  INPUT orders CHANGEFEED feed AS STREAM,
  INPUT customers CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW amounts AS
  SELECT o.id AS id, #[ Unwrap(o.amount) ]# AS amount FROM orders AS o;
CREATE ASYNC HANDLER parking PROCESS amounts, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW paused_list AS
  SELECT o.id AS id, o.amount AS amount FROM orders AS o;
CREATE ASYNC HANDLER pausing PROCESS paused_list, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW event_list AS
  SELECT e.id AS id, e.n AS n FROM events AS e;
CREATE ASYNC HANDLER scanning PROCESS event_list, INPUT events CHANGEFEED feed AS STREAM;

-- The held rebuild adds the output `customer_id`.
CREATE ASYNC MATERIALIZED VIEW rebuilt_list AS
  SELECT o.id AS id, o.amount AS total FROM orders AS o;
CREATE ASYNC HANDLER rebuilding PROCESS rebuilt_list, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW job_list AS
  SELECT o.id AS id, o.amount AS amount FROM orders AS o;
CREATE ASYNC HANDLER started_job PROCESS job_list, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW stopped_list AS
  SELECT o.id AS id, o.amount AS amount FROM orders AS o;
CREATE ASYNC HANDLER stopped_job PROCESS stopped_list, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW customer_list AS
  SELECT c.id AS id, c.name AS name, n.name AS country
  FROM customers AS c
  LEFT JOIN countries AS n ON n.id = c.country_id;
CREATE ASYNC HANDLER batching PROCESS customer_list,
  INPUT customers CHANGEFEED feed AS STREAM,
  INPUT countries CHANGEFEED feed AS BATCH;

CREATE ASYNC MATERIALIZED VIEW shared_list AS
  SELECT o.id AS id, c.name AS customer
  FROM orders AS o
  INNER JOIN customers AS c ON c.id = o.customer_id;
CREATE ASYNC HANDLER sharing PROCESS shared_list,
  INPUT orders CHANGEFEED feed AS STREAM,
  INPUT customers CHANGEFEED feed AS STREAM;

-- The key of these two is `k`.
CREATE ASYNC MATERIALIZED VIEW tens AS
  SELECT #[ t.id / 10 ]# AS k, t.id AS id, t.amount AS amount FROM orders AS t;
CREATE ASYNC HANDLER computing PROCESS tens, INPUT orders CHANGEFEED feed AS STREAM;

CREATE ASYNC MATERIALIZED VIEW shared_tens AS
  SELECT #[ t.id / 10 ]# AS k, t.id AS id, t.amount AS amount FROM orders AS t;
CREATE ASYNC HANDLER shared_computing PROCESS shared_tens, INPUT orders CHANGEFEED feed AS STREAM;
