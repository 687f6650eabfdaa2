"""The String and Unicode modules."""

import base64
import binascii
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import text_forms, types
from materializer.localdb.values.types import BOOL, INT64, STRING, UINT64, UTF8, Type
from materializer.localdb.yql import coercion
from materializer.localdb.yql.code import Code, call, literal
from materializer.localdb.yql.functions import core
from materializer.localdb.yql.functions.registry import Module

FUNCTIONS = Module()
_udf = FUNCTIONS.udf


def _decoder(decode: Callable[[bytes], bytes]) -> Callable[[bytes], bytes | None]:
    def attempt(data: bytes) -> bytes | None:
        try:
            return decode(data)
        except binascii.Error:
            return None

    return attempt


def _replace_all(text: Any, old: Any, new: Any) -> Any:
    return text.replace(old, new) if old else text


def _remove_all(text: Any, symbols: Any) -> Any:
    kept = [symbol for symbol in text if symbol not in symbols]
    return bytes(kept) if isinstance(text, bytes) else "".join(kept)


def _split(of: Type, text: Code, delimiter: Code, /, **options: Code) -> Code:
    if unknown := options.keys() - {"SkipEmpty", "Limit", "DelimeterString"}:
        raise invalid(f"Unknown argument name: {min(unknown)}")
    if options.keys() - {"SkipEmpty"}:
        raise unsupported("SplitToList with Limit or DelimeterString")
    skip_empty = coercion.convert(options.get("SkipEmpty", literal(False, BOOL)), BOOL)

    def split(whole: Any, separator: Any, skip: bool) -> tuple[Any, ...]:
        if whole is None:
            return ()
        parts = whole.split(separator) if separator else [whole]
        return tuple(part for part in parts if part or not skip)

    whole = coercion.convert(text, of.optional).typed(of)
    return call(split, types.list_of(of), whole, coercion.convert(delimiter, of), skip_empty)


for _module, _text in ("String", STRING), ("Unicode", UTF8):
    _udf(f"{_module}::Strip", lambda text: text.strip(), _text, _text)
    _udf(f"{_module}::ReplaceAll", _replace_all, _text, _text, _text, _text)
    _udf(f"{_module}::RemoveAll", _remove_all, _text, _text, _text)
    _udf(f"{_module}::JoinFromList", lambda items, glue: glue.join(items), _text, types.list_of(_text), _text)
    FUNCTIONS.builtin(f"{_module}::SplitToList")(partial(_split, _text))

_udf("String::AsciiToLower", bytes.lower, STRING, STRING)
_udf("String::AsciiToUpper", bytes.upper, STRING, STRING)
_udf("String::Base64Encode", base64.b64encode, STRING, STRING)
_udf("String::Base64StrictDecode", _decoder(partial(base64.b64decode, validate=True)), STRING.optional, STRING)
_udf("String::Base64Decode", _decoder(base64.b64decode), STRING.optional, STRING)
_udf("String::HexEncode", base64.b16encode, STRING, STRING)
_udf("String::HexDecode", _decoder(binascii.unhexlify), STRING.optional, STRING)
_udf("String::Contains", lambda text, part: text is not None and part in text, BOOL, STRING.optional, STRING)
_udf("String::StartsWith", lambda text, part: text is not None and text.startswith(part), BOOL, STRING.optional, STRING)
_udf("String::EndsWith", lambda text, part: text is not None and text.endswith(part), BOOL, STRING.optional, STRING)
_udf("String::Find", bytes.find, INT64, STRING, STRING, UINT64.optional)
_udf("String::Substring", core.substring, STRING, STRING, UINT64.optional, UINT64.optional)
_udf(
    "String::LeftPad",
    lambda text, size, fill: text.rjust(size, (fill or b" ")[:1]),
    STRING,
    STRING,
    UINT64,
    STRING.optional,
)
_udf(
    "String::RightPad",
    lambda text, size, fill: text.ljust(size, (fill or b" ")[:1]),
    STRING,
    STRING,
    UINT64,
    STRING.optional,
)


def _each_character(convert: Callable[[str], str], text: str) -> str:
    """YDB maps one character to one, so `ß` has no upper case."""
    return "".join(new if len(new := convert(character)) == 1 else character for character in text)


_udf("Unicode::ToLower", partial(_each_character, str.lower), UTF8, UTF8)
_udf("Unicode::ToUpper", partial(_each_character, str.upper), UTF8, UTF8)
_udf("Unicode::GetLength", len, UINT64, UTF8)
_udf("Unicode::Reverse", lambda text: text[::-1], UTF8, UTF8)
_udf("Unicode::IsUtf", lambda data: data is not None and text_forms.decode(data) is not None, BOOL, STRING.optional)
_udf("Unicode::Substring", core.substring, UTF8, UTF8, UINT64.optional, UINT64.optional)
_udf("Unicode::Find", core.find, UINT64.optional, UTF8, UTF8, UINT64.optional)
_udf("Unicode::RFind", core.find_last, UINT64.optional, UTF8, UTF8, UINT64.optional)
_udf("Unicode::Normalize", partial(unicodedata.normalize, "NFC"), UTF8, UTF8)
for _form in ("NFC", "NFD", "NFKC", "NFKD"):
    _udf(f"Unicode::Normalize{_form}", partial(unicodedata.normalize, _form), UTF8, UTF8)
