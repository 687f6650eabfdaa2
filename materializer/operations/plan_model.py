"""`Plan`: what `apply` would do, as users see it."""

import enum
import re

import attrs

from materializer.errors import Problem, counted
from materializer.planning.helper_tables import is_helper

_CREATED = re.compile(r"(?:-- .*\n)?CREATE TABLE `([^`]+)`")


class Action(enum.StrEnum):
    """What `apply` does to a view."""

    NOTHING = "nothing"
    CREATE = "create"
    CHANGE_IN_PLACE = "change in place"
    REBUILD = "rebuild"
    MOVE = "move"
    LEFT_OVER = "left over"


_EFFECT_ON_DELIVERY = {
    Action.CHANGE_IN_PLACE: "hands over the rows that change, or every row again if it gains a column",
    Action.REBUILD: "hands over every row again after the swap, and first calls its on_reset if it has one",
    Action.LEFT_OVER: "stands in the way of the drop, until `materializer delivery remove {name}`",
}


@attrs.frozen
class HelperSize:
    """The size of one helper table, in which the engine keeps a view's intermediate results.

    Attributes:
        role: What it holds and for which level, such as `members1`.
        path: Its path. It is `None` if a rebuild is to make it, or the plan was made with no database.
        exists: Whether it is there, so that the sizes are the server's statistics. If not, they are estimated from the
            sources, as if each source row were a group of its own.
        rows: Its rows.
        bytes: Its size.
    """

    role: str
    path: str | None
    exists: bool
    rows: int
    bytes: int

    def __str__(self) -> str:
        size = f"{counted(self.rows, 'row')}, {_size_text(self.bytes)}"
        if self.exists:
            return f"helper {self.role}: " + (f"{size}, in {self.path}" if self.path else "exists")
        bound = "up to" if self.role.startswith("totals") else "about"
        return f"helper {self.role}: new" + (f", {bound} {size}" if self.rows else "")


def _size_text(size: int) -> str:
    for unit, factor in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return counted(size, "byte")


@attrs.frozen
class Change:
    """One view's part of a plan.

    Attributes:
        view: The view's name.
        action: `nothing`, `create`, `change in place`, `rebuild`, `move` or `left over`.
        reason: Why.
        statements: The DDL for this view.
        rows: An estimate of the rows to read, for its scan and for the indexes that are built.
        dependents: The views that read it, directly or through others.
        under_way: Whether a fill, a rebuild or a move that an earlier deploy began is still to end.
        helpers: The helper tables that it has once the plan is carried out.
        deliveries: The names of its deliveries.
    """

    view: str
    action: Action
    reason: str
    statements: tuple[str, ...] = ()
    rows: int = 0
    dependents: tuple[str, ...] = ()
    under_way: bool = False
    helpers: tuple[HelperSize, ...] = ()
    deliveries: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self._text(in_full=False)

    def _text(self, *, in_full: bool) -> str:
        lines = [f"{self.view}: {self.action}: {self.reason}"]
        if self.rows:
            lines.append(f"  reads about {counted(self.rows, 'row')}")
        if self.dependents and self.action is not Action.NOTHING:
            lines.append(f"  read by {', '.join(self.dependents)}")
        if effect := _EFFECT_ON_DELIVERY.get(self.action):
            lines += [f"  delivery {name}: {effect.format(name=name)}" for name in self.deliveries]
        if in_full or self.action is not Action.NOTHING:
            lines += [f"  {helper}" for helper in self.helpers]
        shown = [each for each in self.statements if in_full or not _creates_a_helper(each)]
        lines += map(_indented, shown)
        if left_out := len(self.statements) - len(shown):
            lines.append(_summary(left_out, "its helper tables"))
        return "\n".join(lines)


@attrs.frozen
class Plan:
    """What `apply` would do, or has done. `str()` gives the text of `materializer plan`.

    That text only counts the statements that create the engine's own tables. The attributes have them all.

    Attributes:
        changes: One for each view of the file, and then one for each view that no file defines any more.
        statements: The statements that belong to no view, such as those for the control tables.
        handlers: The handlers whose views, inputs or consumer are not yet deployed as the file has them.
        retired: Why deploying the file would be a rollback. If there is any reason, nothing changes.
        warnings: The problems that will remain. An error among them is that of a view which stays blocked.
    """

    changes: tuple[Change, ...]
    statements: tuple[str, ...] = ()
    handlers: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    warnings: tuple[Problem, ...] = ()
    # How many of the first `statements` are for the control tables.
    _for_control: int = attrs.field(default=0, kw_only=True, eq=False, repr=False)

    @property
    def has_changes(self) -> bool:
        """Whether anything is left to deploy or to prune."""
        return bool(self.statements or self.handlers) or any(each.action is not Action.NOTHING for each in self.changes)

    @property
    def ok(self) -> bool:
        """Whether no view stays blocked."""
        return all(problem.severity != "error" for problem in self.warnings)

    @property
    def left_over(self) -> list[str]:
        """The views that no file defines any more. `apply(prune=True)` drops them."""
        return [each.view for each in self.changes if each.action is Action.LEFT_OVER]

    def __str__(self) -> str:
        return self._text(in_full=False)

    def _text(self, *, in_full: bool) -> str:
        if self.retired:
            reasons = [f"  {reason}" for reason in self.retired]
            advice = "Deploy the newer file, or go back with `materializer apply --allow-rollback`."
            return "\n".join(["This file is retired, so nothing changes:", *reasons, advice])
        lines = [*map(str, self.warnings), *(each._text(in_full=in_full) for each in self.changes)]
        lines += [f"handler {name}: deploy its views and inputs" for name in self.handlers]
        if self.statements:
            left_out = 0 if in_full else self._for_control
            lines += ["for no single view:", *map(_indented, self.statements[left_out:])]
            if left_out:
                lines.append(_summary(left_out, "the engine's control tables"))
        if not self.has_changes:
            lines.append("Nothing is left to change.")
        return "\n".join(lines)


def plan_text(plan: Plan, *, in_full: bool) -> str:
    return plan._text(in_full=in_full)


def _creates_a_helper(statement: str) -> bool:
    return (created := _CREATED.match(statement)) is not None and is_helper(created[1])


def _summary(count: int, tables: str) -> str:
    return _indented(f"-- {counted(count, 'statement')} to create {tables} (-v shows all)")


def _indented(statement: str) -> str:
    return "    " + statement.replace("\n", "\n    ")
