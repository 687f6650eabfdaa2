-- Something to look at, for demo.py and the tests.
UPSERT INTO sellers (id, name) VALUES (1, 'Leaf & Kettle'u), (2, 'North Kiln'u), (3, 'Paper Mill'u);

UPSERT INTO products (id, seller_id, title, price, stock) VALUES
    (1, 1, 'Green tea'u, 850, 12),
    (2, 1, 'Smoked black tea'u, 1100, 2),
    (3, 2, 'Stoneware mug'u, 1800, 5),
    (4, 2, 'Teapot'u, 4200, 0),
    (5, 3, 'Dotted notebook'u, 950, 20),
    (6, 3, 'Wall calendar'u, 1400, 1);

UPSERT INTO customers (id, name) VALUES (1, 'early_bird'u), (2, 'night_owl'u), (3, 'just_looking'u);

UPSERT INTO reviews (product_id, customer_id, stars) VALUES (1, 1, 5), (1, 2, 4), (3, 1, 4), (4, 2, 5);

$first = Uuid('5b1e7c52-0d4a-4f36-9a41-6c2f8e03b7d1');
$second = Uuid('a83f2d90-7e15-4c68-b2d7-19f04a6e5c32');
$third = Uuid('e47c09b6-3a82-41df-8c5e-d7b3126f90a3');
$yesterday = Unwrap(CurrentUtcTimestamp() - Interval('P1D'));
$day_before = Unwrap(CurrentUtcTimestamp() - Interval('P2D'));

UPSERT INTO orders (id, customer_id, status, placed_at, paid_at, total) VALUES
    ($first, 1, 'paid'u, $day_before, $day_before, 3500),
    ($second, 2, 'paid'u, $yesterday, $yesterday, 5050),
    ($third, 1, 'placed'u, $yesterday, NULL, 3000);

UPSERT INTO order_lines (order_id, product_id, quantity, price) VALUES
    ($first, 1, 2, 850), ($first, 3, 1, 1800),
    ($second, 1, 1, 850), ($second, 4, 1, 4200),
    ($third, 2, 1, 1100), ($third, 5, 2, 950);
