UPSERT INTO customers (id, name) VALUES (1, 'Ada'u), (2, 'Bo'u);

UPSERT INTO orders (id, customer_id, status, amount) VALUES (10, 1, 'new'u, 30), (11, 2, 'new'u, 45);
