"""The manual's pages, read as the steps that a reader takes."""

import re
from pathlib import Path

import attrs
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
GIVEN = Path(__file__).with_name("given")


@attrs.frozen
class Step:
    """A fenced block, with the comment before it and the output that is shown after it."""

    place: str
    language: str
    title: str | None
    text: str
    remark: str
    output: str | None = None

    @property
    def is_run(self):
        if self.remark.startswith(("not run: ", "tested in ")):
            return False
        return self.title is not None or self.language != "text"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def steps_of(page):
    """In their order, with those of each `given` in its place."""
    steps, remark, after_block = [], "", False
    for token in tokens_of(page):
        comment = re.fullmatch(r"<!--(.*)-->\s*", token.content, re.DOTALL) if token.type == "html_block" else None
        if comment and (given := re.fullmatch(r" given: (\S+) ", comment[1])):
            steps += steps_of(GIVEN / f"{given[1]}.md")
        elif token.type == "fence":
            language, title = re.fullmatch(r'(\S*)(?: title="(.*)")?', token.info).groups()
            if after_block and language == "text" and title is None:
                steps[-1] = attrs.evolve(steps[-1], output=token.content)
            else:
                steps.append(Step(f"{name_of(page)}:{token.map[0] + 1}", language, title, token.content, remark))
        remark = comment[1].strip() if comment else ""
        after_block = token.type == "fence" and steps[-1].output is None and steps[-1].language != "text"
    return steps


def commands_of(session):
    """Each command of a `console` block, with its exit status and the output that is shown."""
    for command, output in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
        line, _, status = command.replace("\\\n", "").partition("# exits with ")
        yield line.strip(), int(status or 0), output
