CREATE TABLE sellers (id Int64 NOT NULL, name Utf8 NOT NULL, PRIMARY KEY (id));

CREATE TABLE products (
    id Int64 NOT NULL,
    seller_id Int64 NOT NULL,
    title Utf8 NOT NULL,
    price Int64 NOT NULL,  -- In cents, as are all amounts.
    stock Int64 NOT NULL,
    PRIMARY KEY (id)
);
