TABLES = """\
CREATE TABLE customers (id Int64 NOT NULL, name Text, note Text, PRIMARY KEY (id));
CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, status Text, PRIMARY KEY (id));
"""
DEFINITIONS = """\
CREATE ASYNC MATERIALIZED VIEW v AS
SELECT o.id AS id,
       o.status AS status,
       c.name AS name
FROM orders AS o
INNER JOIN customers AS c ON c.id = o.customer_id;
CREATE ASYNC HANDLER h PROCESS v,
  INPUT orders CHANGEFEED feed AS STREAM,
  INPUT customers CHANGEFEED feed AS STREAM;
"""
DROP_NAME = "ALTER TABLE customers DROP COLUMN name;"
NAME_IS_GONE = ("unknown-column", "views.sql:4")


def places(verdict):
    return [(each.code, f"{each.position.file.split('/')[-1]}:{each.position.line}") for each in verdict.problems]
