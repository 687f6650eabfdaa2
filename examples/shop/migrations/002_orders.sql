CREATE TABLE customers (id Int64 NOT NULL, name Utf8 NOT NULL, PRIMARY KEY (id));

CREATE TABLE orders (
    id Uuid NOT NULL,
    customer_id Int64 NOT NULL,
    status Utf8 NOT NULL,  -- It starts as 'placed', and becomes 'paid' or 'cancelled'.
    placed_at Timestamp NOT NULL,
    paid_at Timestamp,
    total Int64 NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE order_lines (
    order_id Uuid NOT NULL,
    product_id Int64 NOT NULL,
    quantity Int64 NOT NULL,
    price Int64 NOT NULL,  -- What one cost when the order was placed.
    PRIMARY KEY (order_id, product_id)
);
