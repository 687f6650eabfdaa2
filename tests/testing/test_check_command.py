import json

import pytest

from tests.testing.support import DEFINITIONS, DROP_NAME
from tests.world import command

OWN = ("--definitions", "views.sql")


async def test_a_dropped_column_fails_the_program(project):
    (project / "migrations/2.sql").write_text(DROP_NAME)
    status, out, err = await command(project, "check", "--schema", "migrations", *OWN)
    assert (status, err) == (1, "")
    assert out.startswith("views.sql:4:8: error: table customers has no column name.")


@pytest.mark.parametrize(
    "schema", ["--schema migrations a.sql b.sql", "--schema migrations --schema=a.sql b.sql", "--schema migrations ."]
)
async def test_several_paths(cli, project, schema):
    (project / "a.sql").write_text("ALTER TABLE customers ADD COLUMN x Text;")
    (project / "b.sql").write_text("ALTER TABLE customers DROP COLUMN x, DROP COLUMN name;")
    status, out, _ = await cli("check", *schema.split(), *OWN, "--json")
    report = json.loads(out)
    [problem] = report["problems"]
    assert (status, report["ok"], report["complete"], problem["code"]) == (1, False, True, "unknown-column")
    assert (problem["position"]["file"], problem["position"]["line"]) == ("views.sql", 4)


async def test_strict_with_annotations_and_then_waived(cli, project):
    (project / "a,100%.sql").write_text(DEFINITIONS.replace("o.status", "#[ CurrentUtcDate() ]#"))
    arguments = ("check", "--strict", "--github", "--definitions", "a,100%.sql", "--schema", "migrations")
    status, out, _ = await cli(*arguments)
    first = out.splitlines()[0]
    assert status == 1
    assert first.startswith("::error file=a%2C100%25.sql,line=3,col=8,title=volatile-expression::this expression")
    assert first.endswith("%0Afix: compute it when reading the view")
    assert await cli(*arguments, "--ignore", "volatile-expression") == (0, "0 errors, 0 warnings, 0 notes\n", "")


async def test_a_production_configuration_needs_none_of_its_secrets(cli, project):
    (project / "c.toml").write_text(
        'ydb.url.env = "NO_SUCH_URL"\nydb.auth.mode = "STATIC"\nydb.auth.password.env = "NO_SUCH_PASSWORD"\n'
        'job.input.file = "views.sql"\nview.v.key = "nmae"\n'
    )
    status, out, _ = await cli("check", "-c", "c.toml", "--schema", "migrations")
    assert status == 1
    assert "[bad-view-setting]" in out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "pass --definitions"),
        ((*OWN, "--migration"), "needs the real database"),
        ((*OWN, "--ignore", "unused-views"), "mean unused-view?"),
    ],
)
async def test_wrong_usage(cli, project, arguments, words):
    status, _, err = await cli("check", "--schema", "migrations", *arguments)
    assert status == 2
    assert words in err
