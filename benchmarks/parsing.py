"""Parses 100 and 1,000 views in one run. A ratio near 10 means that time grows linearly."""

import time

from materializer.language import parse

PLAIN_SQL = """
CREATE MATERIALIZED VIEW `shop/view_{n}` AS
SELECT o.id, c.name AS customer, t.name AS city, 'web' AS origin, o.price * o.qty AS total  -- a comment
FROM `shop/orders` o
JOIN `shop/customers` c ON c.id = o.customer_id AND c.kind = 1
LEFT JOIN `shop/cities` t ON t.id = c.city_id
WHERE o.state != 0;
"""
JAVA_FORM = """
CREATE ASYNC MATERIALIZED VIEW `shop/view_{n}` AS
  SELECT o.id AS id, c.name AS customer, t.name AS city, 'web'u AS origin,  -- a comment
         COMPUTE ON o.price, o.qty #[ o.price * o.qty ]# AS total
  FROM `shop/orders` AS o
  JOIN `shop/customers` AS c ON c.id = o.customer_id AND c.kind = 1
  LEFT JOIN `shop/cities` AS t ON t.id = c.city_id
  WHERE #[ o.state != 0 ]#;
CREATE ASYNC HANDLER handler_{n} PROCESS `shop/view_{n}`,
  INPUT `shop/orders` CHANGEFEED feed AS STREAM, INPUT `shop/customers` CHANGEFEED feed AS BATCH;
"""


def seconds_to_parse(template: str, views: int) -> float:
    text = "".join(template.format(n=n) for n in range(views))
    start = time.process_time()
    parse(text)
    return time.process_time() - start


def main() -> None:
    for form, template in (("the Java form", JAVA_FORM), ("plain SQL", PLAIN_SQL)):
        print(f"{form}: the first call, which builds the parser: {seconds_to_parse(template, 1) * 1000:.0f} ms")
        rounds = [(seconds_to_parse(template, 100), seconds_to_parse(template, 1000)) for _ in range(5)]
        few, many = map(min, zip(*rounds, strict=True))
        print(f"{form}: 100 views: {few * 1000:.0f} ms; 1,000 views: {many * 1000:.0f} ms; ratio: {many / few:.1f}")


if __name__ == "__main__":
    main()
