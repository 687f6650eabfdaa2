"""The views that `benchmarks.nested` measures, and the single changes that it makes to their sources."""

from typing import Any

from benchmarks.rig import Rig

Rows = list[tuple[Any, ...]]


class Case:
    """A view `v` over parents and their children. Child n has the score 10 n, and a `note` that no view reads.

    `found` reads the rows of the view that the changes can alter, each with its key first. `expected` makes the same
    rows out of what the YQL of `due` reads from the sources. `least` is the size that the others are held against.
    """

    title: str
    unit: str
    least: int
    size: int
    most_rows: int | None = None
    query: str
    due: str
    found: str

    async def load(self, rig: Rig, size: int) -> None:
        await rig.sql(
            "CREATE TABLE parents (id Int64 NOT NULL, name Text, note Text, PRIMARY KEY (id))",
            "CREATE TABLE children (id Int64 NOT NULL, parent_id Int64, score Int64, note Text, PRIMARY KEY (id))",
        )
        parents, children, parent_of_child = self.shape(size)
        await rig.fill("parents", parents, id="n", name="'old'u")
        await rig.fill("children", children, id="n", parent_id=parent_of_child, score="n * 10")

    def shape(self, size: int) -> tuple[int, int, str]:
        """The numbers of parents and children, and YQL for the parent of child `n`."""
        return 2, size, "0l"

    def expected(self, rows: Rows) -> Rows:
        return rows

    def changes(self, size: int) -> dict[str, str]:
        """Statements by title, in the order in which they run."""
        raise NotImplementedError


def _insert(child: int, score: int, parent: int = 0) -> str:
    return f"INSERT INTO children (id, parent_id, score) VALUES ({child}, {parent}, {score})"


def _update(child: int, assignment: str) -> str:
    return f"UPDATE children SET {assignment} WHERE id = {child}"


def _delete(child: int) -> str:
    return f"DELETE FROM children WHERE id = {child}"


class TopTen(Case):
    title, unit, least, size = "A top ten by ROW_NUMBER", "rows in the partition", 30, 10_000
    most_rows = 100
    query = """SELECT id, parent_id, score, place FROM (
      SELECT id, parent_id, score, ROW_NUMBER() OVER (PARTITION BY parent_id ORDER BY score DESC, id) AS place
      FROM children) ranked WHERE place <= 10"""
    due = "SELECT id, score FROM children ORDER BY score DESC, id LIMIT 10"
    found = "SELECT id, score, place FROM v"

    def expected(self, rows: Rows) -> Rows:
        return [(*row, place) for place, row in enumerate(rows, 1)]

    def parent_of(self, child: int) -> int:
        return 0

    def changes(self, size: int) -> dict[str, str]:
        best = size * 10
        return {
            "Inside: the fifth gains, and stays fifth": _update(size - 5, "score = score + 1"),
            "Inside: the tenth becomes first": _update(size - 10, f"score = {best}"),
            "Inside: a column that is not read": _update(size - 1, "note = 'seen'u"),
            "Entering: a new first": _insert(size, best + 10, self.parent_of(size)),
            "Entering: the last becomes first": _update(0, f"score = {best + 20}"),
            "Leaving: the first becomes last": _update(0, "score = 0"),
            "Leaving: the first is deleted": _delete(size),
            "Below: an insert": _insert(size + 1, 15, self.parent_of(size + 1)),
            "Below: the last becomes eleventh": _update(0, f"score = {best - 105}"),
            "Below: a delete": _delete(size // 2),
        }


class Limit(TopTen):
    title, unit = "A top ten by LIMIT", "rows"
    query = TopTen.due
    found = "SELECT id, score FROM v"

    def expected(self, rows: Rows) -> Rows:
        return rows


class Leaderboard(Limit):
    """Each child starts as a group of its own."""

    title, unit = "A top ten of sums", "groups"
    query = due = """SELECT parent_id, SUM(score) AS total FROM children
      GROUP BY parent_id ORDER BY total DESC, parent_id LIMIT 10"""
    found = "SELECT parent_id, total FROM v"

    def shape(self, size: int) -> tuple[int, int, str]:
        return 0, size, "n"

    def parent_of(self, child: int) -> int:
        return child


_COUNTED = "FROM children c WHERE c.parent_id = p.id AND c.score >= 0"
_COUNTS = "(SELECT parent_id, COUNT(*) AS n FROM children WHERE score >= 0 GROUP BY parent_id)"


class Count(Case):
    title, unit, least, size = "A correlated count", "children", 10, 10_000
    query = f"SELECT p.id, p.name, (SELECT COUNT(*) {_COUNTED}) AS n FROM parents p"
    due = f"SELECT p.id, p.name, COALESCE(c.n, 0) FROM parents AS p LEFT JOIN {_COUNTS} AS c ON c.parent_id = p.id"
    found = "SELECT id, name, n FROM v"

    def changes(self, size: int) -> dict[str, str]:
        return {
            "A child is inserted": _insert(size, 5),
            "A child changes, and still counts": _update(1, "score = 7"),
            "A child stops counting": _update(2, "score = -1"),
            "A child is deleted": _delete(3),
            "A child moves to a parent that had none": _update(4, "parent_id = 1"),
            "It moves back": _update(4, "parent_id = 0"),
            "The parent is renamed": "UPDATE parents SET name = 'new'u WHERE id = 0",
            "The parent changes in a column that is not read": "UPDATE parents SET note = 'seen'u WHERE id = 0",
        }


class Exists(Count):
    title = "EXISTS"
    query = f"SELECT p.id, p.name FROM parents p WHERE EXISTS (SELECT 1 {_COUNTED})"
    due = f"SELECT p.id, p.name FROM parents AS p INNER JOIN {_COUNTS} AS c ON c.parent_id = p.id"
    found = "SELECT id, name FROM v"


class Document(Case):
    title, unit, least, size = "A document of ten children", "parents", 2, 1000
    query = """SELECT p.id, JSON_OBJECT('name': p.name, 'children': (
      SELECT JSON_ARRAYAGG(JSON_OBJECT('id': c.id, 'tens': c.score / 10) ORDER BY c.id)
      FROM children c WHERE c.parent_id = p.id)) AS document FROM parents p"""
    due = """SELECT p.id AS parent, p.name, c.id AS child, c.score / 10
      FROM children AS c INNER JOIN parents AS p ON p.id = c.parent_id WHERE c.parent_id < 2 ORDER BY parent, child"""
    found = "SELECT id, document FROM v WHERE id < 2"

    def shape(self, size: int) -> tuple[int, int, str]:
        return size, size * 10, "n / 10"

    def expected(self, rows: Rows) -> Rows:
        documents: dict[object, dict[str, Any]] = {}
        for parent, name, child, tens in rows:
            documents.setdefault(parent, {"name": name, "children": []})["children"].append({"id": child, "tens": tens})
        return list(documents.items())

    def changes(self, size: int) -> dict[str, str]:
        return {
            "A child is edited": _update(1, "score = 500"),
            "A child is edited, to the same output": _update(1, "score = 501"),
            "A child changes in a column that is not read": _update(1, "note = 'seen'u"),
            "A child is inserted": _insert(size * 10, 5),
            "A child is deleted": _delete(2),
            "A child moves to another parent": _update(3, "parent_id = 1"),
            "The parent is renamed": "UPDATE parents SET name = 'new'u WHERE id = 0",
        }
