"""The separators, directives, order and baselines of the common migration tools."""

import json
from pathlib import Path

import pytest

from materializer import ConfigError
from materializer.testing.files import find_migrations
from materializer.testing.statements import split_statements
from tests.testing.support import DROP_NAME, NAME_IS_GONE, places

LIQUIBASE = "--liquibase formatted sql\n"


def queries(text, environment=None):
    """The statements' texts, grouped as they are sent."""
    grouped = {}
    for statement in split_statements(text, "f", environment):
        grouped.setdefault(statement.query, []).append(" ".join(statement.tokens))
    return ["; ".join(each) for each in grouped.values()]


def order(folder, names, *schema):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    migrations = find_migrations([folder / each for each in schema or ["."]], Path("views.sql"))
    assert migrations.left_out == {}
    return " ".join(file.relative_to(folder).as_posix() for file in migrations.files)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\nGO\nb;\n  go -- next\nc; d\nGO 2\ne\nGO;", ["a", "b", "c; d", "e"]),
        ("a (\ngo\nInt32) go\ngone\n'\nGO\n'", ["a ( go Int32 ) go gone '\nGO\n'"]),
        ("a;--> statement-breakpoint\nb\n--> statement-breakpoint\nc", ["a", "b", "c"]),
        ("-- migrate:up\na\n-- migrate:down\n'b;\n-- migrate:up\nc;\n-- migrate:down\nd;", ["a", "c"]),
        ("a;\n---- create above / drop below ----\nb;", ["a"]),
    ],
)
def test_separators_and_halves(text, expected):
    assert queries(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--changeset me:1\na; b\n--rollback c;\n-- changeset me:2\nd\n/* liquibase rollback\ne;\n*/", ["a", "b", "d"]),
        ("--changeset me:1 splitStatements:false\na; b;\n--changeset me:2\nc; d", ["a; b", "c", "d"]),
        ("--changeset me:1 endDelimiter:/\na; 4 / 2\n/\nb/\n", ["a; 4 / 2", "b"]),
        ("--changeset me:1 endDelimiter:$$\na; b$$\nc $$", ["a; b", "c"]),
        ("--changeset me:1 endDelimiter:;;\na; b;;\nc;;", ["a; b", "c"]),
        ("--changeset me:1 endDelimiter:\\nNEXT$ rollbackEndDelimiter:/\na\nNEXT\nb", ["a", "b"]),
        ("--changeset me:1 dbms:h2,mysql\n'a\n--changeset me:2 dbms:h2,ydb\nb\n--changeset me:3 dbms:!ydb\nc", ["b"]),
        ("--changeset me:1 ignore:true\na\n--changeset me:2 dbms:!h2 context:test\nb", ["b"]),
        ("--changeset me:1\n--ignoreLines:1\na;\nb;\n--ignoreLines:start\nc;\n--ignoreLines:end\nd", ["b", "d"]),
        (
            "--property name:p value:h2_ dbms:h2\n--property name:p value:app_\n--changeset me:1\n${p}a `${p}b` ${q}",
            ["app_a `app_b` ${q}"],
        ),
    ],
)
def test_liquibase(text, expected):
    assert queries(LIQUIBASE + text) == expected


def test_placeholders_take_the_values_that_the_tool_would_find_in_the_environment():
    environment = {"FLYWAY_PLACEHOLDERS_DIR": "flyway", "dir": "shell"}
    assert queries("`${dir}/t`", environment) == ["`flyway/t`"]
    assert queries(f"{LIQUIBASE}`${{dir}}/t`", environment) == ["`shell/t`"]
    goose = "-- +goose Up\n-- +goose ENVSUB ON\n$dir ${dir:-x} $other\n-- +goose ENVSUB OFF\n$dir"
    assert queries(goose, environment) == ["shell shell ${other} $dir"]


async def test_a_filled_placeholder_leaves_its_table_checked(checked, monkeypatch):
    monkeypatch.setenv("FLYWAY_PLACEHOLDERS_PEOPLE", "customers")
    assert places(await checked("ALTER TABLE ${people} DROP COLUMN name;")) == [NAME_IS_GONE]


@pytest.mark.parametrize(
    "leave", [" failOnError:false", "\n--preconditions onFail:MARK_RAN\n--precondition-sql-check 0 x"]
)
async def test_a_changeset_that_may_fail(checked, leave):
    statements = "ALTER TABLE customers ADD COLUMN name Text; CREATE TABLE orders (a Int32, PRIMARY KEY (a));"
    report = await checked(f"{LIQUIBASE}--changeset me:1{leave}\n{statements}\n--changeset me:2\n{DROP_NAME}")
    assert places(report) == [NAME_IS_GONE]


def test_flyway_starts_from_the_latest_baseline_and_runs_the_callbacks_of_migrate(tmp_path):
    skipped = "V1__a.sql B1__a.sql V2.0__b.sql U3__c.sql afterClean.sql afterMigrateError__a.sql V3__c.sql.conf"
    run = "beforeMigrate.sql B2__all.sql V2.1__c.sql V3__c.sql V10.sql R__a.sql R__b.sql afterMigrate__grants.sql"
    assert order(tmp_path, f"{skipped} {run}") == run


def test_flyways_folders_make_one_history(tmp_path):
    run = "b/V1__a.sql a/2025/V2__b.sql a/V3__c.sql b/V4__d.sql a/R__e.sql"
    assert order(tmp_path, run, "a", "b") == order(tmp_path, run) == run


def test_a_baseline_is_only_for_its_own_history(tmp_path):
    run = "a/B2__all.sql b/V1__a.sql b/V2__b.sql"
    assert order(tmp_path, f"a/V1__a.sql a/V2__b.sql {run}", "a", "b") == run


def test_drizzle_runs_what_its_journal_lists(tmp_path):
    (tmp_path / "meta").mkdir()
    entries = [{"idx": 0, "tag": "0001_b", "breakpoints": True}, {"idx": 1, "tag": "0001_a"}]
    (tmp_path / "meta/_journal.json").write_text(json.dumps({"version": "7", "entries": entries}))
    assert order(tmp_path, "0001_a.sql 0001_b.sql 0002_stray.sql meta/0001_snapshot.json") == "0001_b.sql 0001_a.sql"
    (tmp_path / "meta/_journal.json").write_text("<<<<<<< HEAD")
    with pytest.raises(ConfigError, match=r"_journal\.json is not a journal"):
        order(tmp_path, "")


@pytest.mark.parametrize(("name", "beside"), [("migration.sql", "snapshot.json"), ("up.sql", "down.sql")])
def test_a_folder_for_each_migration(tmp_path, name, beside):
    run = f"9_a/{name} 10_b/{name}"
    assert order(tmp_path, f"{run} 9_a/{beside}") == run


def changelog(body):
    return f'<databaseChangeLog xmlns="http://www.liquibase.org/xml/ns/dbchangelog">{body}</databaseChangeLog>'


def test_a_changelog_in_xml_gives_the_order_of_its_files(tmp_path):
    order(tmp_path, "db/z.sql db/h2.sql db/a.sql db/all/9.sql db/all/10.sql db/undo.sql", "db/z.sql")
    (tmp_path / "db/all/x.xml").write_text(changelog("<changeSet><dropColumn/></changeSet>"))
    (tmp_path / "db/master.xml").write_text(
        changelog(
            '<changeSet><sqlFile path="db/z.sql"/><rollback><sqlFile path="db/undo.sql"/></rollback></changeSet>'
            '<changeSet dbms="h2"><sqlFile path="db/h2.sql"/></changeSet>'
            '<include file="a.sql" relativeToChangelogFile="true"/><includeAll path="classpath:/db/all"/>'
        )
    )
    migrations = find_migrations(tmp_path / "db/master.xml", Path("views.sql"))
    assert [file.name for file in migrations.files] == ["z.sql", "a.sql", "10.sql", "9.sql"]
    assert list(migrations.left_out) == [tmp_path / "db/all/x.xml"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (changelog('<include file="master.xml"/>'), "includes itself"),
        (changelog('<include file="gone.sql"/>'), "names gone.sql, which cannot be found"),
        ("<project/>", "not a Liquibase changelog"),
        ("<databaseChangeLog>", "cannot read the changelog"),
    ],
)
def test_a_changelog_that_cannot_be_followed(tmp_path, text, words):
    (tmp_path / "master.xml").write_text(text)
    with pytest.raises(ConfigError, match=words):
        find_migrations(tmp_path / "master.xml", Path("views.sql"))


@pytest.mark.parametrize("encoding", ["Shift_JIS", "no-such-encoding"])
def test_a_changelog_in_an_encoding_that_the_parser_lacks_is_named(tmp_path, encoding):
    changelog = tmp_path / "changelog.xml"
    changelog.write_text(f'<?xml version="1.0" encoding="{encoding}"?><databaseChangeLog/>')
    with pytest.raises(ConfigError, match=r"cannot read the changelog .*changelog.xml"):
        find_migrations(changelog, tmp_path / "views.sql")
