"""`Report`: the problems that a check has found, and the ways to judge and show them."""

from collections.abc import Iterable, Sequence

import attrs

from materializer.errors import ConfigError, Problem, counted
from materializer.planning.findings import (
    APPLY_OR,
    BROKEN_PROMISES,
    NOT_CHECKED,
    SEVERITIES,
    suggestion,
    suggestion_or_choices,
)

_ORDER = ("error", "warning", "note")
# The local server may refuse what a newer YDB accepts. Any other error would stop the handler.
_WAIVABLE = {"bad-migration", *(code for code, severity in SEVERITIES.items() if severity != "error")}
_IN_MESSAGE = {ord(mark): f"%{ord(mark):02X}" for mark in "%\r\n"}
_IN_PROPERTY = {ord(mark): f"%{ord(mark):02X}" for mark in "%\r\n:,"}


@attrs.frozen
class Report:
    """The result of checking some definitions. `str()` gives the text of `materializer check`.

    Attributes:
        problems: Errors first, then warnings, then notes, each in the order of the text.
        complete: Whether nothing was left unchecked.
    """

    problems: tuple[Problem, ...]
    complete: bool = True
    # The defined views. It is None if the definitions did not parse.
    _views: tuple[str, ...] | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)

    @property
    def ok(self) -> bool:
        """Whether no problem is an error."""
        return all(problem.severity != "error" for problem in self.problems)

    def judged(self, *, strict: bool = False, ignore: str | Iterable[str] = ()) -> "Report":
        """The report as `check --strict --ignore CODE` gives it.

        Args:
            strict: Make errors of the warnings under which a view may stay wrong.
            ignore: The warnings and notes to leave out, each as `CODE`, or as `CODE:VIEW` for one view.
        """
        waived = waivers(ignore)
        if self._views is not None:
            _check_waived_views(waived, self._views)
        kept = _in_order(
            attrs.evolve(each, severity="error") if strict and each.code in BROKEN_PROMISES else each
            for each in self.problems
            if waived.isdisjoint([each.code, *([f"{each.code}:{each.view}"] if each.view else [])])
        )
        hides_a_refusal = any(each.code == "bad-migration" and each.code in waived for each in self.problems)
        return attrs.evolve(self, problems=kept, complete=self.complete and not hides_a_refusal)

    def annotations(self) -> list[str]:
        """Gives a line for each problem. Print them in GitHub Actions, and it shows the problems beside the code."""
        return [_annotation(problem) for problem in self.problems]

    def __str__(self) -> str:
        kinds = [NOT_CHECKED if each.code == NOT_CHECKED else each.severity for each in self.problems]
        counts = [counted(kinds.count(kind), kind) for kind in _ORDER]
        if not self.complete:
            counts.append(f"{kinds.count(NOT_CHECKED) or 'some'} not checked")
        return "\n".join([*_shown(self.problems), ", ".join(counts)])


def _shown(problems: Sequence[Problem]) -> list[str]:
    """An error that stops `apply` must not be buried under the DDL that `apply` would run."""
    for_user = [each for each in problems if not _is_mended_by_apply(each)]
    if len(for_user) == len(problems) or all(each.severity != "error" for each in for_user):
        return list(map(str, problems))
    headlines = (f"  {str(each).splitlines()[0]}" for each in problems if _is_mended_by_apply(each))
    return [*map(str, for_user), "`materializer apply` will mend the rest:", *headlines]


def _is_mended_by_apply(problem: Problem) -> bool:
    return problem.fix is not None and problem.fix.startswith(APPLY_OR)


def report_of(problems: Iterable[Problem], views: tuple[str, ...] | None) -> Report:
    ordered = _in_order(problems)
    return Report(ordered, all(each.code != NOT_CHECKED for each in ordered), views=views)


def waivers(ignore: str | Iterable[str]) -> frozenset[str]:
    given = frozenset([ignore] if isinstance(ignore, str) else ignore)
    for code in sorted({waiver.partition(":")[0] for waiver in given} - _WAIVABLE):
        if code in SEVERITIES:
            raise ConfigError(f"{code} cannot be ignored: it is an error, and would stop the handler")
        raise ConfigError(f"No warning or note has the code {code}.{suggestion(code, _WAIVABLE)}")
    return given


def _check_waived_views(waived: Iterable[str], views: tuple[str, ...]) -> None:
    for waiver in sorted(waived):
        _, colon, view = waiver.partition(":")
        if colon and view not in views:
            advice = suggestion_or_choices(view, views, "views")
            raise ConfigError(f"Cannot ignore {waiver}: there is no view {view}.{advice}")


def _in_order(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    def place(problem: Problem) -> tuple[int, str, int, int]:
        at = problem.position
        return _ORDER.index(problem.severity), *((at.file, at.line, at.column) if at else ("", 0, 0))

    return tuple(sorted(dict.fromkeys(problems), key=place))


def _annotation(problem: Problem) -> str:
    at = problem.position
    properties = {**({"file": at.file, "line": at.line, "col": at.column} if at else {}), "title": problem.code}
    listed = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = problem.message + (f"\nfix: {problem.fix}" if problem.fix else "")
    return f"::{problem.severity.replace('note', 'notice')} {listed}::{message.translate(_IN_MESSAGE)}"
