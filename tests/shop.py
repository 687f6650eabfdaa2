"""A few tables and queries that many tests share."""

from tests.world import script, until

TABLES = (
    "CREATE TABLE customers (id Int64 NOT NULL, name Text, PRIMARY KEY (id))",
    "CREATE TABLE orders (id Int64 NOT NULL, customer_id Int64, status Text, code Text, PRIMARY KEY (id))",
    "CREATE TABLE items (id Int64 NOT NULL, order_id Int64, title Text, PRIMARY KEY (id))",
)
JOINED = (
    "SELECT o.id AS id, o.status AS status, c.name AS name"
    " FROM orders AS o INNER JOIN customers AS c ON c.id = o.customer_id"
)
WITH_ITEMS = (
    "SELECT o.id AS id, i.id AS item, o.status AS status, i.title AS title"
    " FROM orders AS o INNER JOIN items AS i ON i.order_id = o.id"
)
ORDERS = script(v=JOINED)
VIEW_WRITE = "UPSERT INTO `/local/v`"


async def stock(world, orders=10, customers=3):
    await world.sql(*TABLES)
    await world.fill("customers", customers, id="n", name="'c'u || CAST(n AS Utf8)")
    await world.fill("orders", orders, id="n", customer_id=f"n % {customers}", status="'new'u", code="CAST(n AS Utf8)")


async def set_status(world, order, status):
    await world.sql(f"UPSERT INTO orders (id, status) VALUES ({order}, '{status}'u)")


async def status_of(world, order):
    return next((row["status"] for row in await world.sql(f"SELECT status FROM v WHERE id = {order}")), None)


async def becomes(world, order, status):
    """Waits for the view to show it, with no help from `caught_up`."""

    async def shows():
        return await status_of(world, order) == status

    await until(shows)


async def handler_status(engine, condition, handler="h"):
    """Waits for a status that meets the condition, and returns it."""

    async def found():
        status = (await engine.status()).handlers[handler]
        return status if condition(status) else None

    return await until(found)
