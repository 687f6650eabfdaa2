"""Aggregates have the values, the types and the NULL rules that YQL gives them."""

import math
from datetime import timedelta

import pytest
import pytest_asyncio
import ydb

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
    ("call", "of", "value"),
    [
        ("SUM(Interval('P1D'))", "Interval?", timedelta(days=5)),
        ("SUM(Interval('P40000D'))", "Interval?", None),
        ("AVG_IF(id, v = 4)", "Double?", 2.5),
        ("AVG_IF(id, v = 0)", "Double?", None),
        ("MEDIAN(id)", "Double", 3),
        ("MEDIAN(DISTINCT v)", "Double?", 4),
        ("PERCENTILE(v, 0.75)", "Double?", 7),
        ("PERCENTILE(v, 0)", "Double?", 2),
        ("PERCENTILE(v, 1.0)", "Double?", 10),
        ("MEDIAN(Interval('PT1S') * id)", "Interval?", timedelta(seconds=3)),
        ("MODE(v)", "List<Struct<'Frequency':Uint64,'Value':Int32>>", [{"Frequency": 2, "Value": 4}]),
        ("ListLength(TOPFREQ(v, 2, 1000))", "Uint64", 2),
        ("MODE(v)[0].Value", "Int32?", 4),
        ("TOP(v, 3)", "List<Int32>", [10, 4, 4]),
        ("BOTTOM(v, 2)", "List<Int32>", [2, 4]),
        ("TOP_BY(v, id, 2)", "List<Optional<Int32>>", [None, 10]),
        ("BOTTOM_BY(name, v, 1)", "List<Utf8>", ["a"]),
        ("MIN_BY(name, v)", "Utf8?", "a"),
        ("MIN_BY(name, (v, id))", "Utf8", "e"),
        ("MAX_BY(name, AsTuple(v = 4, id))", "Utf8", "c"),
        ("ListSort(MAX_BY(name, v = 4, 5))", "List<Utf8>?", ["b", "c"]),
        ("BIT_AND(id | 4u)", "Uint32", 4),
        ("BIT_OR(id)", "Uint32", 15),
        ("BIT_XOR(id)", "Uint32", 12),
        ("BOOL_XOR(id > 2)", "Bool", True),
        ("BOOL_XOR(v > 2)", "Bool?", None),
        ("BOOL_AND(v > 2)", "Bool?", False),
        ("HLL(v)", "Uint64?", 3),
        ("CountDistinctEstimate(id, 4)", "Uint64", 5),
        ("HyperLogLog(Double('nan') * id)", "Uint64", 1),
        ("COVARIANCE(id, v)", "Double", pytest.approx(-1)),
        ("COVAR_POP(id, v)", "Double", pytest.approx(-0.8)),
        ("CORRELATION(id, v)", "Double", pytest.approx(-4 / math.sqrt(68.8 * 56))),
        ("ListLength(AGGREGATE_LIST(v, 2))", "Uint64", 2),
        ("ListLength(AGGREGATE_LIST(v, 0))", "Uint64", 4),
        ("ListSortDesc(AGG_LIST_DISTINCT(v, 9))", "List<Int32>", [10, 4, 2]),
        ("ListTake(ListSort(AGG_LIST(id), ($id) -> ($id % 7)), 2)", "List<Uint32>", [7, 1]),
        ("Unicode::JoinFromList(ListSort(AGG_LIST(name)), '-'u)", "Utf8", "a-b-c-d-e"),
        ("String::JoinFromList(ListSort(ListUniq(AGG_LIST(CAST(v AS String)))), ',')", "String", b"10,2,4"),
    ],
)
async def test_value_and_type(db, call, of, value):
    assert await result(db, call) == (of, value)


@pytest.mark.parametrize(
    ("call", "of", "value"),
    [
        ("TOP(v, 3)", "List<Int32>", []),
        ("ListLength(MODE(v))", "Uint64", 0),
        ("HLL(id)", "Uint64?", None),
        ("MEDIAN(id)", "Double?", None),
        ("BIT_OR(id)", "Uint32?", None),
        ("CORR(id, v)", "Double?", None),
    ],
)
async def test_no_rows(db, call, of, value):
    assert await result(db, call, "WHERE id = 0") == (of, value)


@pytest.mark.parametrize(("ids", "sign", "mean"), [("1, 2", 1, 2), ("2, 3", 1, 2), ("1, 2", -1, -2), ("1, 3, 7", 1, 4)])
async def test_the_mean_of_decimals_or_intervals_is_rounded_half_to_even(db, ids, sign, mean):
    rest = f"WHERE id IN ({ids})"
    assert await result(db, f"AVG(Decimal('{sign}', 5, 0) * id)", rest) == ("Decimal(5,0)?", mean)
    assert await result(db, f"CAST(AVG(CAST({sign}l * id AS Interval)) AS Int64)", rest) == ("Int64?", mean)


async def test_a_limit_may_be_a_parameter(db):
    text = f"DECLARE $n AS Uint32; SELECT TOP(id, $n) FROM {SOURCE}"
    assert await db.rows(text, n=(2, ydb.PrimitiveType.Uint32)) == [([11, 7],)]


@pytest.mark.parametrize(
    ("call", "status", "fragment"),
    [
        ("STDDEV(name)", "GENERIC_ERROR", "Cannot convert"),
        ("MEDIAN(Decimal('1', 5, 0) * id)", "GENERIC_ERROR", "Failed to convert"),
        ("TOP(v)", "GENERIC_ERROR", "does not take 1"),
        ("TOP(v, id)", "GENERIC_ERROR", "column references"),
        ("HLL(v, 19)", "GENERIC_ERROR", "between 4 and 18"),
        ("BIT_OR(v)", "GENERIC_ERROR", "unsigned"),
        ("PERCENTILE(v, (0.1, 0.9))", "UNSUPPORTED", "PERCENTILE"),
    ],
)
async def test_refusals(db, call, status, fragment):
    with refused(status, fragment):
        await result(db, call)
