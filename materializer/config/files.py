"""Reading the user's files: text, Java XML properties and TOML.

Errors give a place and a cause but quote nothing from the file, which may hold a password.
"""

import contextlib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

import webencodings
from defusedxml import DefusedXmlException, ElementTree

from materializer.config.entries import MAX_KEY_LENGTH, Entry, flatten
from materializer.errors import ConfigError

MAX_CONFIG_BYTES = 4 * 2**20
MAX_DEFINITIONS_BYTES = 16 * 2**20


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot read the {what} file {path}: {cause}; check its path and permissions") from None
    if len(data) > limit:
        raise ConfigError(f"{path}: a {what} file may be at most {limit // 2**20} MiB; check that it is the right file")
    return data


def decode_text(data: bytes, path: Path, declared: str | None = None) -> str:
    """The text of a file: in the encoding that it has `declared`, or else that of its byte order mark, or UTF-8."""
    try:
        text: str = data.decode(declared) if declared else webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        encoding = declared or error.encoding.upper()
        raise ConfigError(f"{path}:{line}: the text is not valid {encoding}; save the file as UTF-8") from None
    except (LookupError, UnicodeError):
        raise ConfigError(
            f"{path}: the declared encoding {declared!s:.40} is unknown; save the file as UTF-8"
        ) from None
    if "\0" in text:
        raise ConfigError(f"{path}: holds zero bytes, as UTF-16 without a byte order mark does; save the file as UTF-8")
    return text


def _declared_encoding(data: bytes) -> str | None:
    """The encoding that the XML parser reads in the declaration that a file begins with, if it begins with one.

    A byte order mark comes first and so outranks a declaration, which editors do not update when they save a file.
    The parser is not left to decode: expat refuses Shift_JIS and GBK, and libxml2 turns Shift_JIS's `\\` into a yen.
    """
    declaration = data.lstrip().partition(b">")[0] + b">"
    if not declaration.startswith(b"<?xml"):
        return None
    encodings: list[str | None] = []
    parser = expat.ParserCreate("UTF-8")  # Given an encoding, it does not switch to the declared one.
    parser.XmlDeclHandler = lambda version, encoding, standalone: encodings.append(encoding)
    with contextlib.suppress(expat.ExpatError):  # It is reported, with its line, when the whole file is parsed.
        parser.Parse(declaration)
    return encodings[0] if encodings else None


def read_definitions_file(path: Path) -> str:
    return decode_text(read_bytes(path, "definitions", MAX_DEFINITIONS_BYTES), path)


def read_config_file(path: Path) -> list[Entry]:
    data = read_bytes(path, "configuration", MAX_CONFIG_BYTES)
    text = decode_text(data, path, _declared_encoding(data))
    if not text.strip():
        raise ConfigError(f"{path}: the file is empty; write settings in it, or check that it is the right file")
    is_xml = text.lstrip().startswith("<") or path.suffix.lower() == ".xml"
    return list(_xml_entries(text, path) if is_xml else _toml_entries(text, path))


def _xml_entries(text: str, path: Path) -> Iterator[Entry]:
    body = text.lstrip()
    try:
        root = ElementTree.fromstring(body)
    except DefusedXmlException:
        raise ConfigError(f"{path}: XML entities are not expanded; remove the <!ENTITY> and write its text") from None
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, len(text) - len(body))
        raise ConfigError(
            f"{path}:{line}: malformed XML: {expat.ErrorString(error.code)}; check the tags and quotes, "
            "and in values write & as &amp; and < as &lt;"
        ) from None
    if root.tag != "properties":
        raise ConfigError(f"{path}: this is not a Java properties file; its outer element must be <properties>")
    form = '<entry key="name">value</entry>'
    for number, element in enumerate(root, 1):
        if element.tag == "comment":
            continue
        if element.tag != "entry" or "key" not in element.attrib:
            raise ConfigError(f"{path}: element {number} of <properties> is not an entry with a key; write {form}")
        key = element.attrib["key"]
        if len(element) or "value" in element.attrib:
            raise ConfigError(f"{path}: the value of {key} is not plain text; write {form}, with &lt; for <")
        yield Entry(key, element.text or "", path, from_xml=True)


def _toml_entries(text: str, path: Path) -> Iterator[Entry]:
    text = re.sub(r"\r\n?", "\n", text)
    too_deep = ConfigError(f"{path}: keys or values are nested too deeply, or a number is too long; simplify them")
    # The TOML parser takes quadratic time in the depth of a key.
    if any(line.count(".") > MAX_KEY_LENGTH for line in text.split("\n")):
        raise too_deep
    try:
        return flatten(tomllib.loads(text), path)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        line = place[1] if place else text.rstrip().count("\n") + 1
        if str(error).startswith(("Cannot", "Duplicate")):
            cause = "a key or table is given twice, or a key has both a value and sub-keys such as .env; keep one"
        else:
            cause = "malformed TOML; write key = value, with text in straight quotes ('...' if it holds a backslash)"
        raise ConfigError(f"{path}:{line}: {cause}") from None
    except (RecursionError, ValueError):
        raise too_deep from None
