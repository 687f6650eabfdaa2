CREATE TABLE customers (id Int64 NOT NULL, name Utf8, PRIMARY KEY (id));

CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, status Utf8 NOT NULL, amount Int64, PRIMARY KEY (id));
