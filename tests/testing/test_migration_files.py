"""Finding migration files, and splitting them into statements."""

from pathlib import Path

import pytest

from materializer import Config, ConfigError
from materializer.testing import check
from materializer.testing.files import find_migrations
from materializer.testing.statements import UnreadableMigration, split_statements
from tests.testing.support import DROP_NAME, NAME_IS_GONE, places


def found(*schema):
    return find_migrations(schema, Path("views.sql").resolve())


def texts(text):
    return [" ".join(statement.tokens) for statement in split_statements(text, "f")]


@pytest.mark.parametrize(
    "inner",
    [
        "'a;b'",
        r"'a\';b'",
        '"a;--b"',
        "`a;b`",
        "@@a;\n-- +goose Down\n@@@@;@@",
        "{ $y = 1 ; RETURN $y ; }",
        "DO BEGIN a ; b ; END DO",
        "DEFINE ACTION $a ( ) AS a ; END DEFINE",
    ],
)
def test_a_semicolon_inside_something_ends_nothing(inner):
    assert texts(f"x {inner}; y") == [f"x {inner}", "y"]


def test_comments_hide_semicolons_quotes_and_annotations():
    assert texts("a -- it's; so\n/* ; '\n-- +goose Down\n*/ b;;\n c -- +goose Down\n; d -- end") == ["a b", "c", "d"]


def test_goose_sends_a_block_as_one_query_and_the_down_half_never():
    text = "-- +goose NO TRANSACTION\n-- +goose up\na;\n-- +goose StatementBegin\nb; c\n-- +goose StatementEnd\nd;\n"
    a, b, c, d = split_statements(text + "-- +goose Down\ne; 'unclosed", "f")
    assert a.query < b.query == c.query < d.query
    assert (c.position.line, c.position.column) == (5, 4)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a;\nb 'c;", 2, "never closed"),
        ("a;\n/* b", 2, "never closed"),
        ("-- +goose Up\n-- +goose StatementBegin\na;\n-- +goose Down\n", 2, "no StatementEnd"),
        ("-- +goose Up\n-- +goose StatementEnd\n", 2, "pairs"),
        ("-- +goose Up\n-- +goose Dwon\n", 2, "no annotation Dwon"),
        ("-- +goose Down\na;\n-- +goose Up\n", 1, "before"),
    ],
)
def test_a_file_that_cannot_be_split(text, line, words):
    with pytest.raises(UnreadableMigration, match=words) as caught:
        split_statements(text, "f")
    assert caught.value.position.line == line


def test_the_order_is_by_name_and_number_within_each_folder(project):
    for name in ("10_b.up.sql", "10_b.down.sql", "2_a.YQL", "README.md", ".#2_a.sql", "../base.sql"):
        (project / "migrations" / name).touch()
    expected = ["base.sql", "1_tables.sql", "2_a.YQL", "10_b.up.sql"]
    assert [file.name for file in found("base.sql", "migrations").files] == expected
    globbed = sorted(project.glob("migrations/[0-9]*"))
    assert [file.name for file in found("base.sql", *globbed, "migrations").files] == expected


@pytest.mark.parametrize(
    ("forward", "back"),
    [
        ("V1__a.sql V1.1__b.sql V1_2__c.sql V1.10__d.sql V2__e.sql R__f.sql", "U1.1__b.sql U2__e.sql"),
        ("1_a_up.sql 2_b.sql 3_scale_down.sql 4.c.sql", "1_a_down.sql 2_b_rollback.sql 4.c.rollback.sql"),
        ("up.sql", "down.sql"),
    ],
)
def test_other_tools_order_and_their_files_that_undo(tmp_path, forward, back):
    for name in f"{forward} {back}".split():
        (tmp_path / name).touch()
    migrations = found(tmp_path)
    assert ([file.name for file in migrations.files], migrations.left_out) == (forward.split(), {})


@pytest.mark.parametrize("mark", ["-- +migrate Down", "-- migrate:down transaction:false"])
def test_other_tools_down_halves(mark):
    assert texts(f"a; {mark}\nb;\n{mark}\nc;") == ["a", "b"]


async def test_what_may_be_a_migration_and_is_not_applied_is_owned_up_to(project, checked):
    inert = ("README.md", "0_notes.txt", "1_tables.sql~", "3_a_test.go", ".git/1.sql", "img/1.png")
    for name in (*inert, "3_a.go", "4_b.py", "5_c.sql.tmpl", "2025/q1/6.sql", "2025/q1/7.sql"):
        (project / "migrations" / name).parent.mkdir(parents=True, exist_ok=True)
        (project / "migrations" / name).touch()
    report = await checked()
    assert not report.complete
    assert [place for _, place in places(report)] == ["6.sql:1", "3_a.go:1", "4_b.py:1", "5_c.sql.tmpl:1"]
    assert len(found("migrations", "migrations/2025/q1").left_out) == 3


@pytest.mark.parametrize(
    ("schema", "words"),
    [("nowhere", "nowhere: No such file"), ("empty", "holds no .sql"), ([], "no migration"), ("bad.sql", "bad.sql:2")],
)
async def test_paths_that_give_no_migrations(project, schema, words):
    (project / "empty").mkdir()
    (project / "bad.sql").write_bytes(b"\n\xff")
    with pytest.raises(ConfigError, match=words):
        await check(Config(definitions_file="views.sql"), schema=schema)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_files_from_windows(project, encoding):
    text = f"-- +goose Up\r\n{DROP_NAME} -- имя\r\n-- +goose Down\r\nDROP TABLE orders;\r\n"
    (project / "migrations/2.sql").write_bytes(text.encode(encoding))
    assert places(await check(Config(definitions_file="views.sql"), schema="migrations")) == [NAME_IS_GONE]
