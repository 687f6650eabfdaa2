"""Views of the shop that group, and ways to look at their helper tables."""

import ydb

BY_STATUS = "SELECT status, COUNT(*) AS n, MAX(id) AS last FROM orders GROUP BY status"
WITH_SUM = BY_STATUS.replace("MAX(id) AS last", "MAX(id) AS last, SUM(customer_id) AS total")
BY_NAME = "SELECT c.name, COUNT(*) AS n FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY c.name"
NAMED = (
    "SELECT t.status, t.customer_id, t.n, c.name"
    " FROM (SELECT status, customer_id, COUNT(*) AS n FROM orders GROUP BY status, customer_id) t"
    " JOIN customers c ON c.id = t.customer_id"
)
"""It needs an index on its totals."""
ROLES = ["deltas1", "members1", "notices1", "totals1"]
KEEPS_HISTORY = "OPTIONS SKIP_DELETES 'true'"


def plain(options="", **views):
    return "".join(f"CREATE MATERIALIZED VIEW {name} {options} AS {query};\n" for name, query in views.items())


def handled(handler="h", **views):
    return f"{plain(**views)}CREATE ASYNC HANDLER {handler} {', '.join(f'PROCESS {name}' for name in views)};\n"


async def helpers(world):
    """Their names in the database, sorted."""
    try:
        listing = await world.driver.scheme_client.list_directory(f"{world.database}/mv/helpers")
    except ydb.SchemeError:
        return []
    return sorted(f"mv/helpers/{entry.name}" for entry in listing.children)


async def helper_fences(world):
    subjects = {subject.removeprefix(f"{world.database}/") for (subject,) in await world.rows("mv/fences", "subject")}
    return sorted(each for each in subjects if each.startswith("mv/helpers/"))


async def drop_helpers(world, ending=""):
    await world.sql(*(f"DROP TABLE `{name}`" for name in await helpers(world) if name.endswith(ending)))


async def assert_holds(world, far=None, **views):
    """Each view, in the database `far` if that is given, has just now the rows that the server gives for its query."""
    for name, query in views.items():
        expected, stored = await world.sql(query), await (far or world).sql(f"SELECT * FROM {name}")
        columns = [name.rpartition(".")[2] for name in expected[0]] if expected else []
        assert sorted((tuple(row[each] for each in columns) for row in stored), key=repr) == sorted(
            (tuple(row.values()) for row in expected), key=repr
        )
