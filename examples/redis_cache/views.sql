CREATE MATERIALIZED VIEW order_documents AS
SELECT o.id, JSON_OBJECT(
         'status': o.status,
         'lines': COALESCE((SELECT JSON_ARRAYAGG(
                                     JSON_OBJECT('qty': l.qty, 'product': JSON_OBJECT('id': p.id, 'title': p.title))
                                     ORDER BY l.n)
                            FROM lines l JOIN products p ON p.id = l.product_id
                            WHERE l.order_id = o.id), JSON_ARRAY())) AS document
FROM orders o;
