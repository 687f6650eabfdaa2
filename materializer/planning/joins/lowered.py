"""What a part has beyond the Java form's when it is lowered from plain SQL."""

from collections.abc import Callable, Iterator, Mapping

import attrs

from materializer.language.syntax import JoinKind, Opaque, Part

Cell = tuple[str, str]
"""A table alias and one of its columns."""

Rewrite = Callable[[str], str]
"""From one value's YQL to another's."""


@attrs.frozen(eq=False)
class ComputedLink:
    """An equality of a join that has an expression on either side, and can still be looked up both ways.

    Attributes:
        column: The joined table's column, and `cell` the earlier table's.
        forward: From the cell's value to the only one that the column can then have.
        backward: The other way. With a `span` it gives the first of the cell's values, which lie within so many
            microseconds.
        shown: The equality, for `explain`.
    """

    column: str
    cell: Cell
    forward: Rewrite
    backward: Rewrite
    span: int | None
    shown: str


@attrs.frozen
class Nest:
    """The right side of a LEFT JOIN. Its `members` are the aliases of inner-joined tables, and further nests.

    A row on the left has partners only where all its tables match and all its `conditions` hold.
    """

    members: tuple["str | Nest", ...]
    conditions: tuple[Opaque, ...] = ()

    def aliases(self) -> Iterator[str]:
        for member in self.members:
            yield from member.aliases() if isinstance(member, Nest) else [member]

    def all_conditions(self) -> Iterator[Opaque]:
        yield from self.conditions
        for member in self.members:
            yield from member.all_conditions() if isinstance(member, Nest) else ()


@attrs.frozen(kw_only=True)
class LoweredPart(Part):
    """A part with conditions in its LEFT JOINs, or with computed links.

    Its `sources` call every table in a nest LEFT, and have only the equalities. That is all that ownership and walks
    need, since a condition only takes partners away. The `shape` alone says how the rows are computed.

    Attributes:
        links: The computed links, by the alias of the joined table.
        gates: By cell, a condition that must hold before its value is sought in a later table.
        key: The view's derived key, or nothing if it is left to the outputs as in the Java form.
        added: The outputs that were added for that key.
    """

    shape: Nest
    links: Mapping[str, tuple[ComputedLink, ...]] = attrs.field(eq=False)
    gates: Mapping[Cell, Opaque] = attrs.field(eq=False, factory=dict)
    key: tuple[str, ...] = ()
    added: tuple[str, ...] = ()

    def opaques(self) -> Iterator[Opaque]:
        yield from super().opaques()
        yield from self.shape.all_conditions()
        yield from self.gates.values()


def shape_of(part: Part) -> Nest:
    if isinstance(part, LoweredPart):
        return part.shape
    return Nest(tuple(Nest((each.alias,)) if each.kind is JoinKind.LEFT else each.alias for each in part.sources))


def with_conditions_only_in(part: Part, keeps: Callable[[Nest], bool]) -> Part:
    """The part with every other LEFT JOIN left to its equalities."""

    def loosened(nest: Nest) -> Nest:
        members = tuple(loosened(each) if isinstance(each, Nest) else each for each in nest.members)
        return Nest(members, nest.conditions if keeps(nest) else ())

    return attrs.evolve(part, shape=loosened(part.shape)) if isinstance(part, LoweredPart) else part
