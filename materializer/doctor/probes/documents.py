"""The probe of documents: each type's JSON form, as the server spells it."""

import json
from collections.abc import Mapping, Sequence
from decimal import Decimal

from materializer.database import from_python
from materializer.doctor.probe import Probe, Warned, expect, is_lacking
from materializer.doctor.probes.column_types import TYPE_GROUPS
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError
from materializer.planning.lowering.documents import as_document, document_text, json_text
from materializer.planning.schema import Column, Type
from materializer.planning.yql import Query


def _as_strings(*texts: str) -> list[tuple[object, str]]:
    return [(text, json.dumps(text)) for text in texts]


def _bare(*texts: str) -> list[tuple[object, str]]:
    return [(text, text) for text in texts]


_NOT_FINITE = _as_strings("nan", "inf", "-inf")
_FORMS: Mapping[str, Sequence[tuple[object, str]]] = {
    "Bool": _bare("true", "false"),
    "Int8": _bare("-128"),
    "Uint8": _bare("255"),
    "Int64": _bare("-9223372036854775808"),
    "Uint64": _bare("18446744073709551615"),
    "Float": [*_bare("0.1", "16777215"), *_NOT_FINITE],
    "Double": [*_bare("0.30000000000000004", "-0", "1e-7", "5e-324", "1.7976931348623157e308"), *_NOT_FINITE],
    "Decimal(22,9)": _as_strings("-0.000000001", "9999999999999.999999999", "10"),
    "DyNumber": [("15", '".15e2"')],
    "Utf8": _as_strings("", 'я "\\/<\n\x00\x1f\x7f\u2028\U0001f600'),
    "String": [(b"", '""'), (b"\xff\xfe\x00a", '"//4AYQ=="')],
    "Yson": [(b"{a=1}", '"e2E9MX0="')],
    "Json": _bare('{"b": 0.12345678901234567890123, "a": [null, "я"]}', "null"),
    "JsonDocument": _bare('{"a": [1.5, 1234567890123456, "я"]}'),
    "Date": _as_strings("2105-12-31"),
    "Datetime": _as_strings("1970-01-01T00:00:00Z"),
    "Timestamp": _as_strings("2024-02-29T10:00:00Z", "2024-02-29T10:00:00.000010Z"),
    "Interval": _as_strings("PT0S", "-P1DT2H0.00001S"),
    "Uuid": _as_strings("00112233-4455-6677-8899-aabbccddeeff"),
    "Date32": _as_strings("1900-01-01"),
    "Datetime64": _as_strings("1900-01-01T00:00:01Z"),
    "Timestamp64": _as_strings("1969-12-31T23:59:59.999999Z"),
    "Interval64": _as_strings("P60000D"),
}
"""By type: some values, each with its JSON."""
_OF_NEWER_RELEASES = {kind for group in TYPE_GROUPS if group.may_be_lacking for kind in group.samples}


def _read(text: str) -> object:
    """A document with all its digits and the order of its names. How it is spelt does not matter."""
    return json.loads(text, parse_float=Decimal, parse_int=Decimal, object_pairs_hook=tuple)


def _statement(kind: str) -> str:
    """An object that holds the value, and an array of the same as an Optional and as NULL."""
    bare, *optional = (json_text(f"t.{name}", kind) for name in ("bare", "present", "absent"))
    array = as_document(document_text(["[", ",", "]"], optional))
    whole = as_document(document_text(['{"z":', ',"a":', "}"], [bare, json_text(array, "Json")]))
    return f"SELECT t.n AS n, {whole} AS document FROM AS_TABLE($rows) AS t;"


async def _expect_forms(scratch: Scratch, kind: str, forms: Sequence[tuple[object, str]]) -> None:
    optional = Type(kind, optional=True)
    columns = Column("n", Type("Int64")), Column("bare", Type(kind)), Column("present", optional)
    query = Query(_statement(kind), {"rows": (*columns, Column("absent", optional))})
    values = [from_python(optional, value) for value, _ in forms]
    [result] = await scratch.db.read(query, {"rows": [(at, value, value, None) for at, value in enumerate(values)]})
    documents = {row[0]: row[1] for row in result.tuples()}
    for at, (_, form) in enumerate(forms):
        expected = f'{{"z":{form},"a":[{form},null]}}'
        seen = f"A document with a value of the type {kind} is {documents[at]}, and not {expected}"
        expect(_read(documents[at]) == _read(expected), seen)


async def _json_forms(scratch: Scratch) -> str:
    refused = {}
    for kind, forms in _FORMS.items():
        try:
            await _expect_forms(scratch, kind, forms)
        except DatabaseError as error:
            if not is_lacking(error):
                raise
            expect(kind in _OF_NEWER_RELEASES, f"A document with a value of the type {kind} fails: {error}")
            refused[kind] = error
    if refused:
        raise Warned(
            f"A document cannot hold {', '.join(refused)}, which older releases lack. The other types have their forms."
            f" The server says: {next(iter(refused.values()))}"
        )
    return "Each type has its JSON form"


PROBES = (
    Probe(
        "documents",
        _json_forms,
        "A view with JSON_OBJECT, JSON_ARRAY or JSON_ARRAYAGG would be refused, or change such values."
        " Keep the type out of documents, and report this output to the materializer's maintainers.",
    ),
)
