CREATE TABLE reviews (
    product_id Int64 NOT NULL,
    customer_id Int64 NOT NULL,
    stars Int64 NOT NULL,
    PRIMARY KEY (product_id, customer_id)
);
