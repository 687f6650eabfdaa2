"""The types that the local server cannot give, encoded as YDB encodes them."""

import pytest
from google.protobuf import text_format

from materializer.database import Rows, plain_rows
from materializer.database.sdk import ydb_value_pb2

INT = "type_id: INT32"
TWICE_OPTIONAL = f"optional_type {{ item {{ optional_type {{ item {{ {INT} }} }} }} }}"
VARIANT = f"variant_type {{ tuple_items {{ elements {{ {INT} }} elements {{ type_id: UTF8 }} }} }}"
SECOND = "variant_index: 1 nested_value { text_value: 'a' }"


@pytest.mark.parametrize(
    ("of", "cell", "expected"),
    [
        (TWICE_OPTIONAL, "null_flag_value: NULL_VALUE", None),
        (TWICE_OPTIONAL, "nested_value { null_flag_value: NULL_VALUE }", [None]),
        (TWICE_OPTIONAL, "int32_value: 0", [0]),
        (VARIANT, SECOND, {"1": "a"}),
        (f"optional_type {{ item {{ {VARIANT} }} }}", SECOND, {"1": "a"}),
        (
            f"variant_type {{ struct_items {{ members {{ name: 'n' type {{ {INT} }} }} }} }}",
            "nested_value { int32_value: 7 }",
            {"n": 7},
        ),
        (
            f"dict_type {{ key {{ {INT} }} payload {{ type_id: DATE }} }}",
            "pairs { key { int32_value: 1 } payload { uint32_value: 1 } }",
            [[1, "1970-01-02"]],
        ),
        (f"tagged_type {{ tag: 't' type {{ {INT} }} }}", "int32_value: 7", 7),
        ("type_id: TZ_DATE", "text_value: '2024-01-01,Europe/Paris'", "2024-01-01,Europe/Paris"),
        ("type_id: FLOAT", "float_value: 3.4028234663852886e38", 3.4028234663852886e38),
        ("pg_type { oid: 23 }", "text_value: '7'", "7"),
        ("pg_type { oid: 23 }", "", None),
        ("empty_list_type: NULL_VALUE", "", []),
        ("empty_dict_type: NULL_VALUE", "", []),
        ("void_type: NULL_VALUE", "", None),
    ],
)
def test_a_value_is_plain_data(of, cell, expected):
    column = text_format.Parse(f"name: 'v' type {{ {of} }}", ydb_value_pb2.Column())
    row = text_format.Parse(f"items {{ {cell} }}", ydb_value_pb2.Value())
    assert list(plain_rows(Rows((column.SerializeToString(),), [row.SerializeToString()]))) == [[expected]]
