"""Expressions have the values and the types that YQL's reference gives them."""

import pytest
import pytest_asyncio

from materializer.localdb.values import wire
from tests.localdb.client import Client, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def db():
    async with Client.start() as client:
        yield client


def cases(table):
    return [[cell.strip() for cell in line.split(" => ")] for line in table.strip().splitlines() if line.strip()]


LITERALS_TAKE_THEIR_TYPE_FROM_A_SUFFIX = r"""
    1 => Int32 => 1
    3000000000 => Int64 => 3000000000
    1u => Uint32 => 1
    1ul => Uint64 => 1
    -9223372036854775808 => Int64 => -9223372036854775808
    1.5f => Float => 1.5
    "x\x41" => String => xA
    'я'u => Utf8 => я
    CASE WHEN 'a'uIS NULL THEN 1ulELSE 2uEND => Uint64 => 2
    Int8('-5') => Int8 => -5
    Decimal('1.50', 22, 9) => Decimal(22,9) => 1.5
    Date('2020-01-31') => Date => 2020-01-31
    Uuid('00112233-4455-6677-8899-aabbccddeeff') => Uuid => 00112233-4455-6677-8899-aabbccddeeff
"""
A_CAST_THAT_CAN_FAIL_IS_OPTIONAL_AND_GIVES_NULL = r"""
    CAST(-1 AS Uint64) => Uint64? => NULL
    CAST('x' AS Int32) => Int32? => NULL
    CAST('\xff' AS Utf8) => Utf8? => NULL
    CAST(300 AS Uint8) => Uint8? => NULL
    CAST(1 AS Int64) => Int64 => 1
    CAST(999 AS Int32?) => Int32? => 999
    CAST(NULL AS Int32?) => Int32? => NULL
    CAST(1.9 AS Int32) => Int32? => 1
    CAST('2106-01-01' AS Date) => Date? => NULL
    CAST(Timestamp('2020-01-31T10:00:00.5Z') AS Date) => Date => 2020-01-31
    CAST(Decimal('1.25', 5, 2) AS Decimal(22, 9)) => Decimal(22,9) => 1.25
    CAST('{"b": 1, "a": 2}' AS JsonDocument) => JsonDocument? => {"a":2,"b":1}
    CAST('[0.30000000000000004, 1e16, 0.00001]' AS JsonDocument) => JsonDocument? => [0.3,1e+16,1e-05]
    CAST(1e-10 AS Utf8) => Utf8 => 0.0000000001
    CAST(1.5e-11 AS Utf8) => Utf8 => 1.5e-11
    Yson::SerializeJson(Yson::From('\x1f\\u001f\n\u2028я/<'u)) => Json? => "\u001F\\u001f\n\u2028я/<"
"""
ARITHMETIC_TAKES_THE_WIDER_TYPE = """
    1 + 2l => Int64 => 3
    1u + 1 => Int32 => 2
    2147483647 + 1 => Int32 => -2147483648
    -7 / 2 => Int32? => -3
    -Nothing(Int32?) => Int32? => NULL
    1 % 0 => Int32? => NULL
    1 / 2.0 => Double => 0.5
    Decimal('1.5', 22, 9) * Decimal('2', 22, 9) => Decimal(22,9) => 3
    Date('2020-01-31') + Interval('P1D') => Date? => 2020-02-01
    Date('2020-01-31') - Date('2020-01-30') => Interval => P1D
    'a'u || 'b' => String => ab
"""
LOGIC_HAS_THREE_VALUES = """
    Nothing(Int32?) = 1 => Bool? => NULL
    Nothing(Bool?) AND FALSE => Bool? => false
    Nothing(Bool?) OR FALSE => Bool? => NULL
    NULL IS NOT DISTINCT FROM Nothing(Int32?) => Bool => true
    1 IS DISTINCT FROM NULL => Bool => true
    (5, 1) > (5, Nothing(Int32?)) => Bool? => NULL
    (6, 1) > (5, Nothing(Int32?)) => Bool? => true
    2 IN (1, 2) => Bool => true
    2 NOT IN (1) => Bool => true
    Nothing(Int32?) IN (1, 2) => Bool? => NULL
    (1, 'a') IN ((1, 'a'), (2, 'b')) => Bool => true
    2 IN (SELECT 2) => Bool => true
    2 BETWEEN 1 AND 2 => Bool => true
    'Abc' LIKE 'a%' => Bool => false
    'a%c'u LIKE 'a!%_' ESCAPE '!' => Bool => true
"""
NULL_OPERANDS = """
    NOT (Nothing(Int32?) IN (1, 2)) => Bool? => NULL
    3 NOT IN (1, NULL) => Bool? => NULL
    1 IN (1, NULL) => Bool? => true
    NOT (NULL) => Bool? => NULL
    NULL AND FALSE => Bool? => false
    1 = NULL => Bool? => NULL
    Likely(NULL) => Bool? => NULL
    IF(Nothing(Bool?), NULL, Just(1)) => Int32? => 1
    CASE WHEN Nothing(Bool?) THEN Just(1) ELSE NULL END => Int32? => NULL
    BITCAST(BITCAST(Just(1u) AS Int64) - 100l AS Uint32) => Uint32? => 4294967197
    BITCAST(Nothing(Uint64?) AS Int64) => Int64? => NULL
"""
NULL_IS_UNLIKE_ALL_BUT_THE_SIMPLEST_PATTERNS = r"""
    Nothing(Utf8?) LIKE 'a' => Bool? => NULL
    Nothing(Utf8?) LIKE 'a%' => Bool? => NULL
    Nothing(Utf8?) LIKE '%a' => Bool? => NULL
    Nothing(Utf8?) LIKE 'a%b' => Bool? => NULL
    Nothing(Utf8?) LIKE '%a!_%' ESCAPE '!' => Bool? => NULL
    Nothing(Utf8?) ILIKE '1%' => Bool? => NULL
    Nothing(Utf8?) LIKE 'a_' => Bool? => false
    Nothing(Utf8?) LIKE '_a' => Bool? => false
    Nothing(Utf8?) LIKE '%a%b' => Bool => false
    Nothing(Utf8?) LIKE ('a' || '%') => Bool => false
    Nothing(Utf8?) NOT ILIKE 'a%' => Bool => true
    Nothing(Utf8?) REGEXP 'a' => Bool => false
    'Яд'u ILIKE 'я_' => Bool => true
    'a\\b'u LIKE 'a\\_' => Bool => true
"""
TEXT_BESIDE_BYTES_BECOMES_BYTES = """
    COALESCE(Nothing(String?), 'x'u) => String => x
    IF(TRUE, 'x'u, 'y') => String => x
    Just('x') IN ('x'u, 'y'u) => Bool? => true
    Find('яx', 'x'u) => Uint32? => 2
    Find('яx'u, 'x') => Uint32? => 2
    Unwrap(Just(1), 'why'u) => Int32 => 1
"""
AN_INTEGER_SCALES_A_DECIMAL_OR_IS_COMPARED_WITH_IT = """
    2 * Decimal('1.25', 5, 2) => Decimal(5,2) => 2.5
    Decimal('1', 5, 2) / Just(3) => Decimal(5,2)? => 0.33
    Decimal('1.25', 5, 2) > 1 => Bool => true
    Decimal('1.5', 5, 2) = Decimal('1.5', 22, 9) => Bool => true
"""
ONLY_THE_CHOSEN_BRANCH_IS_EVALUATED = """
    IF(TRUE, 1, Unwrap(Nothing(Int32?))) => Int32 => 1
    IF(FALSE, 1) => Int32? => NULL
    CASE 2 WHEN 1 THEN Ensure(1, FALSE) WHEN 2 THEN 5l ELSE 0 END => Int64 => 5
    COALESCE(Just(1), Unwrap(Nothing(Int32?))) => Int32 => 1
    Nothing(Utf8?) ?? 'x' => Utf8 => x
    NVL(NULL, Nothing(Int32?), 3) => Int32 => 3
"""
BUILTINS = """
    Substring('abcdefgh', 3, 2) => String => de
    Length('я'u) => Uint32 => 2
    Find('abcabc', 'c') => Uint32? => 2
    RFind('abcabc', 'c') => Uint32? => 5
    Find('abc', 'x') => Uint32? => NULL
    StartsWith('abc'u, 'ab') AND EndsWith('abc', 'bc') => Bool => true
    MAX_OF(1, 5l, 3) => Int64 => 5
    MIN_OF(1, Nothing(Int32?)) => Int32? => NULL
    Abs(-2) => Int32 => 2
    (SELECT 1 WHERE FALSE) => Int32? => NULL
    <|a: 1, b: (2, 3)|>.b.1 => Int32 => 3
    ListMap([1, 2], ($x) -> ($x * 10))[1] => Int32? => 20
    ListLength(ListFilter([1, 2, 3], ($x) -> { $least = 2; RETURN $x >= $least; })) => Uint64 => 2
    ListHas([1, 2], 2) => Bool => true
    CurrentUtcDate() = CAST(CurrentUtcTimestamp() AS Date) => Bool => true
    RandomUuid(1) = RandomUuid(1) AND Random(1) != Random(2) => Bool => true
    JSON_VALUE('{"a": [1, {"b": "x"}]}'j, '$.a[1].b') => Utf8? => x
    JSON_VALUE('{"a": 7}'j, '$.a' RETURNING Int32) => Int32? => 7
    JSON_VALUE('{"a": 7}'j, '$.b' DEFAULT 'none' ON EMPTY) => Utf8? => none
    JSON_EXISTS('{"a": 7}'j, '$.b') => Bool? => false
"""
MODULES = """
    Unicode::Substring('привет'u, 3, 5) => Utf8 => вет
    Unicode::ToUpper(Nothing(Utf8?)) => Utf8? => NULL
    String::JoinFromList(String::SplitToList('a,b', ','), '-') => String => a-b
    String::Contains(NULL, 'a') => Bool => false
    String::HexEncode(String::Base64Decode('AP8=')) => String? => 00FF
    Math::Round(1.25, -1) => Double => 1.3
    Math::Sqrt(-1) => Double => nan
    Math::Mod(-1, 7) => Int64? => 6
    Digest::Md5Hex('') => String => d41d8cd98f00b204e9800998ecf8427e
    Digest::Crc32c('123456789') => Uint32 => 3808858755
    DateTime::GetYear(Date('2020-01-31')) => Uint16 => 2020
    DateTime::MakeDate(DateTime::ShiftMonths(Date('2020-01-31'), 1)) => Date? => 2020-02-29
    DateTime::MakeDate(DateTime::StartOfWeek(Date('2020-01-31'))) => Date? => 2020-01-27
    DateTime::Format('%d.%m.%Y %H:%M')(Datetime('2020-01-31T09:05:00Z')) => String => 31.01.2020 09:05
    DateTime::GetWeekOfYear(Date('2021-01-03')) => Uint8 => 1
    DateTime::GetWeekOfYear(Date('2021-01-04')) => Uint8 => 2
    DateTime::GetWeekOfYearIso8601(Date('2021-01-03')) => Uint8 => 53
    DateTime::MakeDate(DateTime::EndOfMonth(Date('2020-02-03'))) => Date? => 2020-02-29
    DateTime::MakeDate(DateTime::Update(Date('2020-02-03'), 2005, 7 AS Day)) => Date? => 2005-02-07
    DateTime::MakeDate(DateTime::Update(Date('2020-02-03'), 30 AS Day)) => Date? => NULL
    DateTime::ToSeconds(DateTime::FromSeconds(86400)) => Uint32? => 86400
"""
BYTES_ARE_LITTLE_ENDIAN = r"""
    String::HexEncode(ToBytes(123)) => String => 7B000000
    String::HexEncode(ToBytes(Just(-2s))) => String? => FEFF
    ToBytes(Nothing(Double?)) => String? => NULL
    ToBytes('я'u) => String => я
    FromBytes('\xd2\x02\x96\x49\x00\x00\x00\x00', Uint64) => Uint64? => 1234567890
    FromBytes(ToBytes(1.5f), Float) => Float? => 1.5
    FromBytes(Nothing(String?), Int8) => Int8? => NULL
    FromBytes(ToBytes(Just(1.0)), Uint64) | 9223372036854775808ul => Uint64? => 13830554455654793216
    ~FromBytes(ToBytes(-1.0), Uint64) => Uint64? => 4616189618054758399
    Double('nan') > 0.0 OR Double('nan') < 0.0 OR Double('nan') = 0.0 => Bool => false
"""


@pytest.mark.parametrize(
    ("expression", "type_name", "text"),
    cases(
        LITERALS_TAKE_THEIR_TYPE_FROM_A_SUFFIX
        + A_CAST_THAT_CAN_FAIL_IS_OPTIONAL_AND_GIVES_NULL
        + ARITHMETIC_TAKES_THE_WIDER_TYPE
        + NULL_OPERANDS
        + NULL_IS_UNLIKE_ALL_BUT_THE_SIMPLEST_PATTERNS
        + TEXT_BESIDE_BYTES_BECOMES_BYTES
        + AN_INTEGER_SCALES_A_DECIMAL_OR_IS_COMPARED_WITH_IT
        + LOGIC_HAS_THREE_VALUES
        + ONLY_THE_CHOSEN_BRANCH_IS_EVALUATED
        + BUILTINS
        + MODULES
        + BYTES_ARE_LITTLE_ENDIAN
    ),
)
async def test_value_and_type(db, expression, type_name, text):
    [result] = await db.run(f"$e = {expression}; SELECT $e AS value, CAST($e AS String) ?? 'NULL' AS text")
    found = wire.read_type(result.columns[0].type)
    assert (f"{found.required}{'?' if found.nullable else ''}", result.rows[0].text.decode()) == (type_name, text)


@pytest.mark.parametrize(
    ("expression", "status", "fragment"),
    cases("""
        'a' = 1 => GENERIC_ERROR => compare
        Date('2020-01-31') > '2020' => GENERIC_ERROR => compare
        '1'j = '1'j => GENERIC_ERROR => compare
        1 || 2 => GENERIC_ERROR => Expected String
        1 AND TRUE => GENERIC_ERROR => Expected Bool
        NOT 1 = 2 => GENERIC_ERROR => Expected Bool
        CASE WHEN TRUE THEN 1 END => GENERIC_ERROR => ELSE
        'it''s' => GENERIC_ERROR => Unexpected token
        ? => GENERIC_ERROR => Unexpected token
        $unknown => GENERIC_ERROR => Unknown name
        strftime('%Y', 1) => GENERIC_ERROR => Unknown builtin
        Date('2020-02-30') => GENERIC_ERROR => Invalid value
        CAST(1.5 AS Decimal(22, 9)) => GENERIC_ERROR => Cannot cast
        Substring('text'u, 1, 2) => GENERIC_ERROR => Expected data type: String
        Unicode::ToUpper('a' || 'b') => GENERIC_ERROR => Failed to convert
        Decimal('1', 5, 2) + 1 => GENERIC_ERROR => Cannot apply
        1 / Decimal('1', 5, 2) => GENERIC_ERROR => Cannot apply
        Decimal('1', 5, 2) * 1.5 => GENERIC_ERROR => Cannot apply
        Decimal('1', 5, 2) > 1.5 => GENERIC_ERROR => compare
        Decimal('1', 5, 2) * Decimal('1', 6, 2) => GENERIC_ERROR => different decimals
        COALESCE(Just(Decimal('1', 5, 2)), 0) => GENERIC_ERROR => common type
        IF(TRUE, Decimal('1', 5, 2), 0) => GENERIC_ERROR => common type
        'a' LIKE Just('a') => GENERIC_ERROR => Failed to convert
        'a' LIKE 'a' ESCAPE '!'u => GENERIC_ERROR => String literal
        Nothing(Utf8?) LIKE 'a!' ESCAPE '!' => GENERIC_ERROR => end with escape
        Find('a'u, 'a' || 'b') => GENERIC_ERROR => Failed to convert
        Find('a', Just('a')) => GENERIC_ERROR => Failed to convert
        DateTime::ToSeconds(DateTime::StartOfDay(Date('2020-01-31'))) => GENERIC_ERROR => expects a date
        Abs(1, 2) => GENERIC_ERROR => wrong arguments
        Abs(($x) -> ($x)) => GENERIC_ERROR => expects a value
        Unwrap(Nothing(Int32?)) => PRECONDITION_FAILED => Failed to unwrap empty optional
        Ensure(1, 1 > 2, 'fenced out') => PRECONDITION_FAILED => fenced out
        ToBytes(AsList(1)) => GENERIC_ERROR => Expected data
        FromBytes(1, Int32) => GENERIC_ERROR => Failed to convert
        FromBytes('a', Int32) => UNSUPPORTED => FromBytes of 1 bytes
        Re2::Match('a')('a') => UNSUPPORTED => Re2::Match
        ROW_NUMBER() OVER () => UNSUPPORTED => OVER
        {'a': 1} => UNSUPPORTED => dict
        Just(Just(1)) => UNSUPPORTED => nested Optional
    """),
)
async def test_invalid_yql_is_told_apart_from_yql_that_is_not_implemented(db, expression, status, fragment):
    with refused(status, fragment):
        await db.run(f"SELECT {expression}")


async def test_in_ignores_a_null_member_only_in_the_table_service_or_by_a_pragma(db):
    query = "SELECT 3 IN (1, NULL) AS found"
    assert await db.rows(query) == [(None,)]
    assert await db.rows(f"PRAGMA DisableAnsiInForEmptyOrNullableItemsCollections; {query}") == [(False,)]
    session = await db.driver.table_client.session().create()
    [result] = await session.transaction().execute(query, commit_tx=True)
    assert result.rows[0].found is False
