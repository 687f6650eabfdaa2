CREATE TABLE products (id Int64 NOT NULL, title Utf8, PRIMARY KEY (id));

CREATE TABLE orders (id Int64 NOT NULL, status Utf8, PRIMARY KEY (id));

CREATE TABLE lines (order_id Int64 NOT NULL, n Int32 NOT NULL, product_id Int64, qty Int32, PRIMARY KEY (order_id, n));
