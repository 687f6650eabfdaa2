"""The Yson module, and types as arguments."""

import pytest
import pytest_asyncio

from materializer.localdb.values import wire
from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")

NAMES = """
    $j = @@{"n": 7, "x": 5.5, "s": "я", "none": null, "list": [1, "2", 3], "big": 9223372036854775808}@@j;
    $y = @@<a=z>[{abc=123; u=1u}; {abc=234; flag=%true}]@@y;
    $lax = Yson::Options(false AS Strict);
    $auto = Yson::Options(true AS AutoConvert);
    $number = Int64?;
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        yield client


@pytest.mark.parametrize(
    ("expression", "type_name", "value"),
    [
        ("Yson::ConvertTo($j.n, Optional<Int64>)", "Optional<Int64>", 7),
        ("Yson::ConvertTo($j['n'], Int8?)", "Optional<Int8>", 7),
        ("Yson::ConvertTo($j.none, $number)", "Optional<Int64>", None),
        ("Yson::ConvertTo($j.missing, Utf8)", "Optional<Utf8>", None),
        ("Yson::ConvertTo('1'j, Double)", "Double", 1.0),
        ("Yson::ConvertTo('1'j, TypeOf(1u))", "Uint32", 1),
        ("Yson::ConvertTo($j.list, Json)", "Optional<Json>", [1, "2", 3]),
        ("Yson::ConvertTo('[[1],[]]'j, List<List<Int32>>)", "List<List<Int32>>", [[1], []]),
        ("Yson::ConvertTo($j.list, List<Int32>, $lax)", "Optional<List<Int32>>", [1, 3]),
        ("Yson::ConvertTo($j.list, List<Int32?>, $lax)", "Optional<List<Optional<Int32>>>", [1, None, 3]),
        ("Yson::ConvertTo($j.list, Tuple<Text, Int32>, $auto)", "Optional<Tuple<Utf8,Int32>>", ("1", 2)),
        (
            "Yson::ConvertTo($j, Struct<s: Utf8, other: Bool?>)",
            "Struct<'other':Optional<Bool>,'s':Utf8>",
            {"other": None, "s": "я"},
        ),
        ("Yson::ConvertTo($j, Struct<other: Bool>, $auto).other", "Bool", False),
        ("Yson::ConvertToString($j.s)", "Optional<String>", "я".encode()),
        ("Yson::ConvertToBool('\"true\"'j)", "Optional<Bool>", True),
        ("Yson::ConvertToInt64List($j.missing)", "List<Int64>", []),
        ("Yson::ConvertToStringList($j.list, $auto)", "List<String>", [b"1", b"2", b"3"]),
        ("Yson::LookupBool($j, 'z')", "Optional<Bool>", None),
        ("Yson::LookupInt64($j, 'x', $lax)", "Optional<Int64>", None),
        ("Yson::LookupInt64($j, 'x', $auto)", "Optional<Int64>", 5),
        ("Yson::LookupUint64($j, 'big')", "Optional<Uint64>", 2**63),
        ("Yson::LookupDouble($j.list, '-1')", "Optional<Double>", 3.0),
        ("ListLength(Yson::LookupList($j, 'list'))", "Optional<Uint64>", 3),
        (
            "ListMap(Yson::ConvertToList($y), ($x) -> (Yson::LookupInt64($x, 'abc')))",
            "List<Optional<Int64>>",
            [123, 234],
        ),
        ("Yson::YPathString($y, '/@/a')", "Optional<String>", b"z"),
        ("Yson::YPathBool($y, '/1/flag')", "Optional<Bool>", True),
        ("Yson::YPathInt64($y, '/5/abc')", "Optional<Int64>", None),
        ("Yson::IsUint64($y[0].u) AND Yson::IsEntity($j.none) AND NOT Yson::IsInt64($j.x)", "Optional<Bool>", True),
        ("Yson::Contains($j, 'none')", "Optional<Bool>", True),
        ("Yson::GetLength($y)", "Optional<Uint64>", 2),
        ("Yson::IsList(Yson::ParseJson('[1]'))", "Optional<Bool>", True),
        ("Yson::IsList(Yson::Parse('[1', $lax))", "Optional<Bool>", None),
        (
            "CAST(Yson::SerializeJson(Yson::From(<|b: [1.5], a: NULL, c: 'я'u|>), true AS SkipMapEntity) AS Text)",
            "Optional<Utf8>",
            '{"b":[1.5],"c":"я"}',
        ),
        (
            "CAST(Yson::SerializeText(Yson::Parse(Yson::Serialize($y))) AS String)",
            "String",
            b'<"a" = "z">[{"abc" = 123; "u" = 1u}; {"abc" = 234; "flag" = %true}]',
        ),
        ("CAST(Yson::SerializeText($j.s) AS String)", "Optional<String>", rb'"\xD1\x8F"'),
        ("CAST(Yson::Serialize('[-1, \"a\"]'j) AS String)", "String", b"[\x02\x01;\x01\x02a]"),
        ("Nothing(Optional<Decimal(22, 9)>) ?? Nothing(Decimal(22, 9)?)", "Optional<Decimal(22,9)>", None),
    ],
)
async def test_value_and_type(db, expression, type_name, value):
    [result] = await db.run(f"{NAMES} SELECT {expression} AS value")
    assert (str(wire.read_type(result.columns[0].type)), result.rows[0].value) == (type_name, value)


@pytest.mark.parametrize(
    ("expression", "status", "fragment"),
    [
        ("Yson::LookupInt64($j, 'x')", "PRECONDITION_FAILED", "Cannot parse Int64"),
        ("Yson::LookupInt64($j, 'big')", "PRECONDITION_FAILED", "Cannot parse Int64"),
        ("Yson::LookupString($j, 'none')", "PRECONDITION_FAILED", "Cannot parse String"),
        ("Yson::ConvertTo($j, Optional<Int64>)", "PRECONDITION_FAILED", "Cannot parse Int64"),
        ("Yson::ConvertTo($j, Int64, $lax)", "PRECONDITION_FAILED", "strict type"),
        ("Yson::ConvertTo($j, Struct<other: Bool>)", "PRECONDITION_FAILED", "Cannot parse Struct"),
        ("Yson::IsList(Yson::ParseJson('[1'))", "PRECONDITION_FAILED", "Cannot parse Json"),
        ("Yson::YPathInt64($j, 'n')", "PRECONDITION_FAILED", "Invalid YPath"),
        ("Yson::ConvertTo($j, Date)", "GENERIC_ERROR", "incompatible with Yson"),
        ("Yson::ConvertTo($j, 1)", "GENERIC_ERROR", "Expected a type"),
        ("Yson::IsList(Yson::From(Date('2020-01-01')))", "GENERIC_ERROR", "incompatible with Yson"),
        ("Yson::ConvertToInt64(1)", "GENERIC_ERROR", "Failed to convert"),
        ("$j.n = $j.n", "GENERIC_ERROR", "compare"),
        ("$j.n", "UNSUPPORTED", "serialize"),
        ("Yson::ConvertTo($j, Dict<String, Int64>)", "UNSUPPORTED", "type Dict"),
        ("Yson::ConvertToDict($j)", "UNSUPPORTED", "Yson::ConvertToDict"),
    ],
)
async def test_what_is_refused(db, expression, status, fragment):
    with refused(status, fragment):
        await db.run(f"{NAMES} SELECT {expression}")
