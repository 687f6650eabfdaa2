"""Sieves: queries that look through a page of keys on the server, so that only what is in doubt need be fetched."""

from collections.abc import Mapping
from typing import NamedTuple

from materializer.planning.access import Nulls, Pager, column_of
from materializer.planning.schema import Type
from materializer.planning.yql import Query

PAGE = "$sys_page"
"""The name by which a sieve's statements read their page."""


class Tally(NamedTuple):
    """A row of what a join's sieve finds, which the columns of a key follow. Only a suspect's has their values.

    It stands for so many `keys`, which give so many rows. `rows` and `byte_size` are the work that they took.
    """

    is_suspect: bool
    keys: int
    given: int
    rows: int
    byte_size: int


class Sieve:
    """The queries for the pages of one pager, `$limit` rows at a time.

    The first result has the page's number of rows and its last cursor. The second is that of `statements`, whose
    own parameters are `constants`. If it is of tallies whose rows add up to more than `most_rows`, they are void.
    """

    def __init__(
        self,
        pager: Pager,
        statements: str,
        constants: Mapping[str, tuple[Type, object]] | None = None,
        most_rows: int = 0,
    ) -> None:
        constants = constants or {}
        self.values = {name: value for name, (_, value) in constants.items()}
        self.most_rows = most_rows
        self._pager = pager
        self._statements = statements
        self._parameters = {name: kind for name, (kind, _) in constants.items()}
        self._variants: dict[Nulls | None, Query] = {}

    def variant(self, after: Nulls | None) -> Query:
        """The query for the page after a cursor with these NULLs, or the first."""
        if after not in self._variants:
            page = self._pager.variant(after)
            cursor = [column_of("t", column.name) for column in self._pager.cursor]
            # One pass gives both. Should tuples not sort as keys do, the next page starts early, and skips nothing.
            ends = f"SELECT COUNT(*) AS sys_read, MAX(AsTuple({', '.join(cursor)})) AS sys_last FROM {PAGE} AS `t`"
            last = ", ".join(f"`t`.sys_last.{at} AS sys_k{at}" for at in range(len(cursor)))
            statements = (
                f"{PAGE} = (\n{page.body.removesuffix(';')}\n);",
                f"SELECT `t`.sys_read AS sys_read, {last}\nFROM ({ends}) AS `t`;",
                self._statements,
            )
            self._variants[after] = Query("\n".join(statements), {**page.parameters, **self._parameters})
        return self._variants[after]
