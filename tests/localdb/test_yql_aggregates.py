"""Aggregates have the values, the types and the NULL rules that YQL gives them."""

import math

import pytest
import pytest_asyncio

from materializer.localdb.values import wire
from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROWS = "(VALUES (1, 1u, 2, 'a'u), (1, 2u, 4, 'b'u), (1, 3u, 4, 'c'u), (1, 7u, 10, 'd'u), (1, 11u, NULL, 'e'u))"
SOURCE = f"{ROWS} AS t (g, id, v, name)"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        yield client


async def result(db, call, rest="GROUP BY g"):
    [found] = await db.run(f"SELECT {call} AS r FROM {SOURCE} {rest}")
    of = wire.read_type(found.columns[0].type)
    return f"{of.required}{'?' if of.nullable else ''}", found.rows[0].r


@pytest.mark.parametrize(
    ("names", "value"),
    [
        ("VARIANCE VARIANCE_SAMPLE VAR_SAMP VARS", 12),
        ("VARIANCE_POPULATION POPULATION_VARIANCE VAR_POP VARP", 9),
        ("STDDEV STDDEV_SAMPLE STDDEV_SAMP STDDEVS", math.sqrt(12)),
        ("STDDEV_POPULATION POPULATION_STDDEV STDDEV_POP STDDEVP", 3),
    ],
)
async def test_each_spelling_of_a_spread(db, names, value):
    for name in names.split():
        assert await result(db, f"{name}(v)") == ("Double?", pytest.approx(value))


async def test_one_value_has_no_spread_as_a_population_and_nan_as_a_sample(db):
    assert await result(db, "STDDEV_POP(id)", "WHERE id = 1 GROUP BY g") == ("Double", 0)
    assert await result(db, "STDDEV(id)", "WHERE id = 1 GROUP BY g") == ("Double", pytest.approx(math.nan, nan_ok=True))
    assert await result(db, "STDDEV(id)", "WHERE id = 0") == ("Double?", None)


@pytest.mark.parametrize(
    ("call", "status", "fragment"),
    [
        ("STDDEV(name)", "GENERIC_ERROR", "Cannot convert"),
    ],
)
async def test_refusals(db, call, status, fragment):
    with refused(status, fragment):
        await result(db, call)
