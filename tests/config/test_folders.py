"""Definitions in a folder of files."""

import os
import shutil
from pathlib import Path

import pytest

from materializer.config import Config, definition_files, folders
from materializer.definitions.source import parse_file
from materializer.errors import ConfigError, DefinitionError
from materializer.language import parse


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def view(name):
    return f"CREATE ASYNC MATERIALIZED VIEW {name} AS SELECT o.id AS id FROM orders AS o"


def write(files, folder="views"):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Config(definitions_file=folder)


def names(config):
    return [name for _, name in definition_files(config)]


def test_which_files_are_read_and_in_what_order():
    taken = ["a/deep/x.sql", "a/z.Sql", "a.sql", "b.SQL", "c.sql/in.sql", "d e.sql"]
    skipped = [
        ".a.sql",
        ".#a.sql",
        "#a.sql#",
        "a.sql~",
        "a.sql.bak",
        "~$a.sql",
        ".git/x.sql",
        "lost+found/1.sql",
        "sql",
    ]
    assert names(write(dict.fromkeys([*reversed(taken), *skipped], ""))) == [f"views/{name}" for name in taken]


async def test_each_file_is_decoded_and_ended_by_itself():
    config = write(
        {
            "a.sql": f"{view('a')} -- заказы".encode("utf-16"),
            "b.sql": view("b").encode("utf-8-sig"),
            "c.sql": "",
            "d.sql": "-- nothing yet",
            "e.sql": f"{view('e')};\r\n",
        }
    )
    assert list((await parse_file(config)).views) == ["a", "b", "e"]
    text, name = config.read_definitions()
    assert (list(parse(text, name).views), name) == (["a", "b", "e"], "views")


async def test_a_problem_is_placed_in_its_own_file():
    with pytest.raises(DefinitionError) as raised:
        await parse_file(write({"a.sql": f"{view('a')};\n\n/* open", "b.sql": f"\n{view('b')} WHERE; /* */"}))
    assert {(each.position.file, each.position.line) for each in raised.value.problems} == {
        ("views/a.sql", 3),
        ("views/b.sql", 2),
    }


def test_a_folder_beside_the_configuration():
    write({"views/a.sql": "", "config.toml": 'job.input.file = "views"'}, "etc")
    assert names(Config.load("etc/config.toml")) == ["etc/views/a.sql"]
    write({"b.sql": ""})
    assert "both exist; the first" in Config.load("etc/config.toml").warnings[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "", ".a.sql": ""}, "views holds no .sql file"),
        ({"a.sql": "", "b.sql": b"\n\xff"}, "b.sql:2: the text is not valid UTF-8"),
        ({"a.sql": " " * 60, "b.sql": " " * 60}, "MiB together"),
    ],
)
def test_a_bad_folder(files, message, monkeypatch):
    monkeypatch.setattr(folders, "MAX_DEFINITIONS_BYTES", 100)
    with pytest.raises(ConfigError, match=message):
        definition_files(write(files))


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda path: os.symlink("gone.sql", path), "cannot read .*b.sql"), (os.mkfifo, "b.sql is not a regular file")],
)
def test_a_file_that_cannot_be_read_is_not_passed_over(make, message):
    config = write({"a.sql": ""})
    make("views/b.sql")
    with pytest.raises(ConfigError, match=message):
        definition_files(config)


def test_what_several_links_lead_to_is_read_once():
    config = write({"a.sql": "", "in/b.sql": ""})
    os.symlink("a.sql", "views/same.sql")
    os.symlink("..", "views/in/up")
    assert names(config) == ["views/a.sql", "views/in/b.sql"]


def publish(version):
    """Updates a ConfigMap's mount as the kubelet does."""
    write({"a.sql": version, "more/b.sql": version}, f"views/..{version}")
    old = Path("views/..data").resolve()
    os.symlink(f"..{version}", "views/..data_tmp")
    os.replace("views/..data_tmp", "views/..data")
    for name in ("a.sql", "more"):
        if not Path("views", name).is_symlink():
            os.symlink(f"..data/{name}", f"views/{name}")
    shutil.rmtree(old, ignore_errors=True)


def test_a_config_map_is_read_in_one_version(monkeypatch):
    publish("1")
    config = Config(definitions_file="views")
    assert definition_files(config) == (("1", "views/a.sql"), ("1", "views/more/b.sql"))
    decode = folders.decode_text

    def update_meanwhile(data, path):
        if data == b"1":
            publish("2")
        return decode(data, path)

    monkeypatch.setattr(folders, "decode_text", update_meanwhile)
    assert definition_files(config) == (("2", "views/a.sql"), ("2", "views/more/b.sql"))
