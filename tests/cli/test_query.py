"""`materializer query`."""

import io
import json

import attrs
import pytest

from materializer.cli import query_command

TABLE = "CREATE TABLE t (id Int32 NOT NULL, n Int32, PRIMARY KEY (id))"


@pytest.fixture
def query(cli, world):
    return lambda *arguments: cli("query", "--url", world.url, *arguments)


def feed(monkeypatch, data, *, terminal=False):
    stream = io.TextIOWrapper(io.BytesIO(data))
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stdin", stream)


async def test_tables_keep_the_order_of_columns_and_align_wide_characters(query):
    long = "x" * 500
    status, out, err = await query(
        f"SELECT z, a FROM AS_TABLE([<|z: '東京'u, a: 1|>, <|z: NULL, a: 2|>, <|z: 'Zürich'u, a: 3|>,"
        f" <|z: '{long}'u, a: 4|>]) ORDER BY a; SELECT a FROM AS_TABLE([<|a: 1|>]) WHERE a = 2; SELECT true AS ok"
    )
    assert (status, err) == (0, "")
    assert out == f"z       a\n東京    1\nNULL    2\nZürich  3\n{long}  4\n\na\n\nok\ntrue\n"


VALUES = {
    "18446744073709551615ul": 2**64 - 1,
    "0.1f": 0.1,
    "0.1 + 0.2": 0.1 + 0.2,
    "Double('-inf')": "-inf",
    "Decimal('-12345678901234567890123456.5', 35, 9)": "-12345678901234567890123456.500000000",
    "Decimal('0', 22, 9)": "0.000000000",
    "Decimal('nan', 22, 9)": "NaN",
    "DyNumber('15')": ".15e2",
    "'é'": "é",
    r"'\xff\x00'": {"base64": "/wA="},
    "Json('null')": "null",
    "Uuid('00112233-4455-6677-8899-aabbccddeeff')": "00112233-4455-6677-8899-aabbccddeeff",
    "Date('2024-02-29')": "2024-02-29",
    "CAST(-1000000 AS Date32)": "-0768-02-04",
    "Datetime('2024-02-29T01:02:03Z')": "2024-02-29T01:02:03Z",
    "Timestamp('2024-02-29T01:02:03.000004Z')": "2024-02-29T01:02:03.000004Z",
    "Interval('-P1DT2H0.5S')": "-P1DT2H0.5S",
    "Interval('PT10S')": "PT10S",
    "Interval('P2D')": "P2D",
    "Interval('PT0S')": "PT0S",
    "NULL": None,
    "Just(0)": 0,
    "[Just(Date('2024-01-01')), NULL]": ["2024-01-01", None],
    "(1, 'a')": [1, "a"],
    "<|a: 1, b: [Decimal('1.5', 3, 1)]|>": {"a": 1, "b": ["1.5"]},
}


async def test_json_keeps_every_value_and_every_result(query):
    status, out, err = await query("--json", ";".join(f"SELECT {literal} AS v" for literal in VALUES))
    assert (status, err) == (0, "")
    results = json.loads(out)
    assert [result["rows"] for result in results] == [[{"v": value}] for value in VALUES.values()]
    assert results[0]["columns"] == {"v": "Uint64"}
    assert json.loads((await query("--json", TABLE))[1]) == []
    empty = json.loads((await query("--json", "SELECT n, id FROM t"))[1])
    assert empty == [{"columns": {"n": "Int32?", "id": "Int32"}, "rows": []}]


async def test_no_text_drives_the_terminal(query):
    text = "[red]\x1b[2J\x9b\x7f\u202e\u2028\n\r\U000e0041é"
    spelt = r"[red]\x1b[2J\x9b\x7f\u202e\u2028\n\r\U000e0041é"
    literal = "".join(f"\\x{byte:02x}" for byte in text.encode())
    select = f"SELECT '{literal}'u AS `a\x1b`, ['{literal}'] AS b"
    heading, row = (await query(select))[1].splitlines()
    assert heading.split() == [r"a\x1b", "b"]
    assert row.isprintable() and row.startswith(f"{spelt}  [")
    out = (await query("--json", select))[1]
    assert out.replace("\n", "").isprintable()
    assert json.loads(out)[0]["rows"] == [{"a\x1b": text, "b": [text]}]
    status, _, err = await query(f"SELECT Ensure(1, false, '{literal}')")
    assert status == 1 and spelt in err and err[:-1].isprintable()


async def test_a_file_may_mix_schema_and_data_and_errors_keep_their_places(query, tmp_path):
    script = f"""PRAGMA TablePathPrefix('/local/app'); $twice = ($x) -> {{ RETURN $x * 2; }};
{TABLE};
UPSERT INTO t (id, n) VALUES (1, $twice(2)); -- a; comment
ALTER TABLE t ADD COLUMN note Utf8; UPDATE t SET note = 'a;b'u;
SELECT id, n, note FROM t;
CREATE TABLE u (id Int32, PRIMARY KEY (id));
DELETE FROM t;  SELECT 1 1;
DROP TABLE t;
"""
    (tmp_path / "a.sql").write_text(script, encoding="utf-8-sig", newline="\r\n")
    status, out, err = await query("-f", "a.sql")
    assert (status, out) == (1, "id  n  note\n1   4  a;b\n")
    assert "7:25" in err
    assert "begins at a.sql:7:1. All before that has taken effect." in err
    status, _, err = await query("DELETE FROM `app/t`; INSERT INTO `app/u` (id) VALUES (1), (1)")
    assert status == 1 and "PRECONDITION_FAILED" in err
    assert (await query("SELECT COUNT(*) AS n FROM `app/t`"))[1] == "n\n1\n"


async def test_only_what_is_safe_is_sent_again(query, world):
    await world.sql(TABLE, "UPSERT INTO t (id, n) VALUES (1, 0)")
    faults = world.server.faults
    faults.fail_queries("n + 1", "UNDETERMINED", after_commit=True)
    status, _, err = await query("SELECT 1; UPDATE t SET n = n + 1")
    assert status == 1 and "may or may not have taken effect" in err
    aborted = faults.fail_queries("n + 10", "ABORTED")
    assert await query("UPDATE t SET n = n + 10") == (0, "", "")
    lost = faults.fail_queries("SELECT n", "TIMEOUT")
    assert await query("SELECT n FROM t") == (0, "n\n11\n", "")
    assert aborted.hits == lost.hits == 1
    faults.fail_queries("DROP TABLE", "UNAVAILABLE")
    assert (await query("DROP TABLE t"))[0] == 1


async def test_a_large_result_is_whole_or_an_error(query, monkeypatch):
    select = "SELECT n FROM AS_TABLE(ListMap(ListFromRange(0, 2500), ($n) -> (<|n: $n|>))) ORDER BY n"
    assert (await query(select))[1].split() == ["n", *map(str, range(2500))]
    monkeypatch.setattr(query_command, "_TUNING", attrs.evolve(query_command._TUNING, result_bytes=1000))
    status, out, err = await query(select)
    assert (status, out) == (1, "") and "LIMIT" in err


async def test_standard_input_and_bad_input(query, monkeypatch):
    for arguments in [(), ("-",), ("-f", "-")]:
        feed(monkeypatch, "SELECT 'é' AS a".encode("utf-16"))
        assert await query(*arguments) == (0, "a\né\n", "")
    feed(monkeypatch, b"-- nothing\n;")
    assert await query() == (1, "", "error: <stdin> holds no statement\n")
    monkeypatch.setattr("sys.stdin", None)
    assert await query() == (1, "", "error: Standard input is closed\n")
    feed(monkeypatch, b"", terminal=True)
    for arguments, status, message in [
        ((), 2, "Give the YQL as an argument"),
        (("SELECT 1", "-f", "a.sql"), 2, "not both"),
        (("schema.sql",), 2, "write -f schema.sql"),
        (("-f", "absent.sql"), 1, "cannot read the YQL file absent.sql"),
        (("",), 1, "holds no statement"),
        (("SELECT '\udcff'",), 1, "not valid UTF-8"),
        ((f"{TABLE};\nSELECT 'a",), 1, "<argument>:2:8: this ' is never closed"),
        ((f"{TABLE}; CREATE MATERIALIZED VIEW v AS SELECT id FROM t",), 1, "use `materializer apply`"),
        (("SELECT * FROM t",), 1, "SCHEME_ERROR"),
    ]:
        found = await query(*arguments)
        assert found[:2] == (status, "") and message in found[2], found
