"""What every page of the manual must keep to, and that the player notices an example which is wrong."""

import contextlib
import itertools

import pytest

from materializer.testing import LocalServer
from tests.manual import pages
from tests.manual.pages import PAGES, ROOT, name_of, steps_of, tokens_of
from tests.manual.player import Player

LONGEST_CELL = 160


def test_a_table_cell_is_no_paragraph():
    cells = [
        (name_of(page), "".join(part.content for part in token.children))
        for page in PAGES
        for before, token in itertools.pairwise(tokens_of(page))
        if before.type == "td_open"
    ]
    assert [cell for cell in cells if len(cell[1]) > LONGEST_CELL] == []


def test_an_example_that_is_left_to_another_test_names_one_that_is_there():
    remarks = {step.remark for page in PAGES for step in steps_of(page)}
    files = [remark.removeprefix("tested in ") for remark in remarks if remark.startswith("tested in ")]
    assert [file for file in files if not (ROOT / file).is_file()] == []


@pytest.mark.parametrize(
    "page",
    [
        "```python\nprint(2)\n```\n```text\n3\n```",
        "```sql\nSELECT 2 AS n\n```\n```text\nn\n3\n```",
        "```sql\nSELECT * FROM nothing\n```",
        "```console\n$ materializer --version\nsomething else\n```",
        "```console\n$ materializer no-such-command\n```",
        "```console\n$ true  # exits with 1\n```",
        "```toml\njob.no.such.key = 1\n```",
        "<!-- checked -->\n```sql\nCREATE MATERIALIZED VIEW v AS SELECT id FROM nothing;\n```",
        "<!-- refused: syntax -->\n```sql\nCREATE MATERIALIZED VIEW v AS SELECT id FROM nothing;\n```",
    ],
)
async def test_a_wrong_example_fails(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pages, "ROOT", tmp_path)
    (file := tmp_path / "page.md").write_text(page)
    async with LocalServer() as server, contextlib.AsyncExitStack() as stack:
        with pytest.raises(AssertionError, match=r"at page\.md"):
            await Player(server, stack, capsys, monkeypatch).play(steps_of(file))
