"""What the tests of grouped views share."""

SALES = """CREATE TABLE sales (
    id Int64 NOT NULL, shop Utf8, status Utf8, amount Int64, price Decimal(35, 2), weight Double, at Timestamp,
    PRIMARY KEY (id))"""


def view(query, options=""):
    return f"CREATE MATERIALIZED VIEW v {options} AS {query};"


async def helper(world, role):
    """The name of the one helper table whose name ends so."""
    listing = await world.driver.scheme_client.list_directory(f"{world.database}/mv/helpers")
    [name] = [each.name for each in listing.children if each.name.endswith(role)]
    return f"mv/helpers/{name}"


async def after(world, engine, *statements, table="v", columns):
    """The view's rows once these statements have reached it."""
    await world.sql(*statements)
    await engine.caught_up()
    return await world.rows(table, columns)
