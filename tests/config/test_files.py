import traceback
from pathlib import Path

import pytest

from materializer.config import Config
from materializer.config.files import MAX_CONFIG_BYTES
from materializer.errors import ConfigError

SECRET = "hunter2"
DOCS = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text(encoding="utf-8")
XML = """<?xml version="1.0" encoding="{declared}"?>
<!DOCTYPE properties SYSTEM "absent/properties.dtd">
<properties>
<comment>Настройки</comment>
{entries}
</properties>
"""


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def xml(*entries, declared="UTF-8"):
    return XML.format(declared=declared, entries="\n".join(f'<entry key="{k}">{v}</entry>' for k, v in entries))


def load(content, name="config.xml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Config.load(name)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("declared", "saved"),
    [("UTF-8", "utf-8"), ("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("UTF-8", "utf-16"), ("windows-1251", "cp1251")],
)
def test_xml_as_people_save_it(declared, saved, newline):
    text = xml(
        ("ydb.url", "\n  grpc://db:1/x\n"),
        ("ydb.auth.password", " п&amp;<![CDATA[<]]> "),
        (" job.handlers ", "заказы, h2,"),
        ("job.scan.rate", "5"),
        ("job.scan.rate", " 5"),
        declared=declared,
    )
    config = load(text.replace("\n", newline).encode(saved))
    assert (config.url, config.connection.password) == ("grpc://db:1/x", " п&< ")
    assert (config.handlers, config.job.scan_rate, config.warnings) == (("заказы", "h2"), 5, ())


@pytest.mark.parametrize("name", ["config.xml", "config.properties"])
@pytest.mark.parametrize("before", ["", "\r\n\r\n"])
@pytest.mark.parametrize(
    ("declared", "saved"),
    [
        ("windows-1251", "cp1251"),
        ("windows-1251", "utf-8-sig"),
        ("windows-1251", "utf-16"),
        ("klingon", "utf-8-sig"),
        ("ISO8859_5", "iso8859-5"),
        ("Shift_JIS", "shift_jis"),
        ("GBK", "gbk"),
    ],
)
def test_xml_is_read_by_its_mark_or_else_by_its_declaration(declared, saved, before, name):
    password = "пароль\\~"
    text = before + xml(("ydb.url", "db/x"), ("ydb.auth.password", password), declared=declared)
    assert load(text.encode(saved), name).connection.password == password


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_documented_toml(saved, monkeypatch):
    monkeypatch.setenv("YDB_PASSWORD", SECRET)
    text = DOCS.split("```toml\n")[1].split("```")[0]
    config = load(text.replace("\n", "\r\n").encode(saved), "config.toml")
    assert (config.connection.password, config.handlers, config.job.dict_scan_seconds) == (SECRET, ("shop",), 3600)
    assert config.view("shop/order_list").indexes == {"by_customer": ("customer",)}
    assert config.warnings == ()


BAD_FILES = [
    ("a.xml", xml(("job.scan.rate", "x")), "a.xml: job.scan.rate = 'x' is not valid"),
    ("a.xml", xml(("job.scan.rate", "1"), ("job.scan.rate", "2")), "twice with different values ('1' and '2')"),
    ("a.xml", xml().encode("cp1251"), "a.xml:4: the text is not valid UTF-8"),
    ("a.xml", xml(declared="klingon"), "encoding klingon is unknown"),
    ("a.xml", "<properties/>".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ("a.xml", xml(("ydb.auth.password", f"a&{SECRET};")), "a.xml:5: malformed XML: undefined entity"),
    ("a.xml", xml(("ydb.auth.password", f"a<{SECRET}/>")), "ydb.auth.password is not plain text"),
    ("a.xml", '<!DOCTYPE p [<!ENTITY e "x">]><properties>&e;</properties>', "entities are not expanded"),
    ("a.xml", '<!DOCTYPE p [<!ENTITY e SYSTEM "a.xml">]><properties>&e;</properties>', "entities are not expanded"),
    ("a.xml", "<beans/>", "must be <properties>"),
    ("a.xml", "<properties><entry>1</entry></properties>", "not an entry with a key"),
    ("a.xml", "", "the file is empty"),
    ("a.xml", " " * (MAX_CONFIG_BYTES + 1), "at most 4 MiB"),
    ("a.toml", f"\nydb.auth.password = {SECRET}", "a.toml:2: malformed TOML"),
    ("a.toml", "job.scan.rate = 1\njob.scan.rate = 2\n", "a.toml:2: a key or table is given twice"),
    ("a.toml", 'job.scan.rate = 1\n"job.scan.rate" = 2', "twice with different values"),
    ("a.toml", "a = " + "[" * 5000, "nested too deeply"),
    ("a.toml", "a." * 5000 + "a = 1", "nested too deeply"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD_FILES, ids=[case[2] for case in BAD_FILES])
def test_a_bad_file_gets_its_cause_and_keeps_its_secrets(name, content, message):
    with pytest.raises(ConfigError) as caught:
        load(content, name)
    assert message in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_missing_files():
    with pytest.raises(ConfigError, match=r"cannot read the configuration file absent\.xml: No such file"):
        Config.load("absent.xml")
    with pytest.raises(ConfigError, match=r"no definitions file .*mv\.sql, nor one beside the configuration"):
        load(xml(), "etc/a.xml").read_definitions()
    with pytest.raises(ConfigError, match=r"^There is no definitions file .*veiws\.sql: check --definitions"):
        load(xml(), "etc/a.xml").replace(definitions_file="veiws.sql").read_definitions()


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "utf-16"])
def test_definitions_as_people_save_them(saved):
    Path("views.sql").write_bytes("-- заказы".encode(saved))
    assert Config(definitions="old").replace(definitions_file="views.sql").read_definitions() == (
        "-- заказы",
        "views.sql",
    )


def test_a_relative_path_is_in_the_working_folder_or_else_beside_the_file(tmp_path):
    text = xml(("job.input.file", "v.sql"), ("ydb.url", "db/x"), ("ydb.cafile", "ca.pem"))
    Path("etc").mkdir()
    Path("etc/v.sql").write_text("beside")
    Path("etc/ca.pem").touch()
    config = load(text, "etc/a.xml")
    assert config.read_definitions() == ("beside", str(Path("etc/v.sql")))
    assert config.connection.ca_file == tmp_path / "etc/ca.pem"

    Path("v.sql").write_text("beside")
    assert load(text, "etc/a.xml").warnings == ()

    Path("v.sql").write_text("here")
    config = load(text, "etc/a.xml")
    assert config.read_definitions() == ("here", "v.sql")
    assert "both exist and differ" in config.warnings[0]


@pytest.mark.parametrize(
    ("key", "value", "read", "expected"),
    [
        ("metrics.enabled", "yes", lambda config: config.metrics.enabled, False),
        ("ydb.preferLocalDc", "1", lambda config: config.connection.prefer_local_dc, False),
        ("far.ydb.preferLocalDc", "on", lambda config: config.destination("far").prefer_local_dc, False),
        ("job.streams.create", "yes", lambda config: config.job.streams_create, True),
        ("job.apply.partitioning", "MODULO", lambda config: config.job.partitioning, "HASH"),
        ("job.query.seconds", "0", lambda config: config.job.query_seconds, 30),
        ("job.dict.scan.seconds", "0", lambda config: config.job.dict_scan_seconds, 5),
        ("job.dict.scan.seconds", "-1", lambda config: config.job.dict_scan_seconds, 5),
        ("job.batch.select", "0", lambda config: config.job.select_batch, 1),
    ],
)
def test_what_the_java_tool_runs_with_is_a_warning_in_its_xml_only(key, value, read, expected):
    config = load(xml(("ydb.url", "localhost/a"), ("far.ydb.url", "localhost/b"), (key, value))).replace(handlers="h")
    assert read(config) == expected
    [warning] = config.warnings
    assert f"{key} = '{value}' is not valid, and is read as " in warning
    with pytest.raises(ConfigError, match="is not valid"):
        load(f'{key} = "{value}"', "config.toml")


@pytest.mark.parametrize(("key", "value"), [("job.query.seconds", "soon"), ("job.dict.trim", "yes")])
def test_other_bad_values_are_errors_in_xml_too(key, value):
    with pytest.raises(ConfigError, match="is not valid"):
        load(xml((key, value)))


def test_only_the_java_tools_file_gets_its_small_pool(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    assert load(xml(("ydb.url", "db/x"))).replace(handlers="h").connection.pool_size == 6
    assert load('ydb.url = "db/x"', "config.toml").connection.pool_size == 16
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert Config("db/x").connection.pool_size == 130
