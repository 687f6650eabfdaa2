import pytest

from materializer import Config
from materializer.testing import check
from tests.cli.conftest import cli  # noqa: F401
from tests.testing.support import DEFINITIONS, TABLES


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with `views.sql`, and `migrations/` with the tables that it needs."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "migrations").mkdir()
    (tmp_path / "migrations/1_tables.sql").write_text(TABLES)
    (tmp_path / "views.sql").write_text(DEFINITIONS)
    return tmp_path


@pytest.fixture
def checked(project):
    """Checks the project with one more migration, or with other definitions."""

    async def run(migration="", definitions=DEFINITIONS, url=None, **options):
        (project / "migrations/2_next.sql").write_text(migration)
        (project / "views.sql").write_text(definitions)
        return await check(Config(url, definitions_file="views.sql"), schema="migrations", **options)

    return run
