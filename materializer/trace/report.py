"""What `explain --key` prints, and its verdict. No I/O."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs

from materializer.database import Key
from materializer.errors import counted, printable
from materializer.planning.outputs import ADDED_PREFIX
from materializer.planning.plan import ViewPlan
from materializer.trace.keys import Sought
from materializer.trace.model import Fate, Sighting, Trace
from materializer.trace.reading import Row, in_key_order, values_in
from materializer.trace.words import assignments
from materializer.verify.comparison import DifferenceKind, is_same_value

_MOST_LISTED = 10
_LONGEST_LINE = 2000


class Delay(NamedTuple):
    """Something that the view waits for, and what to do about it."""

    what: str
    advice: str


@attrs.frozen
class Standing:
    """How the keeping of a key stands. The `delays` are in the order in which they must be dealt with."""

    parked: Sequence[str] = ()
    delays: Sequence[Delay] = ()
    notes: Sequence[str] = ()


class WrongRow(NamedTuple):
    """How a row is wrong. A stale one has the `columns` that differ."""

    kind: DifferenceKind
    columns: tuple[str, ...] = ()


def wrong_rows(plan: ViewPlan, given: Sequence[Row], stored: Sequence[Row]) -> dict[Key, WrongRow]:
    """By key. Of several rows that the query gives for one key, any is right."""
    by_key = collections.defaultdict(list)
    for row in given:
        by_key[values_in(row, plan.target.key)].append(row)
    is_approximate = any(step.traits.approximate_columns for step in plan.steps)
    wrong = {}
    for row in stored:
        key = values_in(row, plan.target.key)
        differing = (
            tuple(
                column.name
                for column in plan.compared_columns
                if not is_same_value(column, row[column.name], each[column.name], is_approximate=is_approximate)
            )
            for each in by_key.pop(key, ())
        )
        if (columns := min(differing, key=len, default=None)) is None:
            wrong[key] = WrongRow(DifferenceKind.EXTRA)
        elif columns:
            wrong[key] = WrongRow(DifferenceKind.STALE, columns)
    return wrong | dict.fromkeys(by_key, WrongRow(DifferenceKind.MISSING))


def is_up_to_date(plan: ViewPlan, trace: Trace) -> bool:
    """Whether the view surely holds what the query gives, so that nothing which waits concerns this key."""
    return trace.given is not None and not trace.caveats and not wrong_rows(plan, trace.given, trace.stored or ())


def report(plan: ViewPlan, sought: Sought, trace: Trace, standing: Standing) -> str:
    wrong = {} if trace.given is None or trace.stored is None else wrong_rows(plan, trace.given, trace.stored)
    sightings = _worth_telling(trace.sightings)
    given = f"an error: {trace.failure}" if trace.failure else None
    lines = [
        f"view {plan.name}: {sought.words}",
        *_section("source rows", list(map(_sighting, sightings)), "unknown" if trace.given is None else "none found"),
        *_section("the query gives", _rows(plan, trace.given, wrong), given or _none(trace.given)),
        *_section("the view holds", _rows(plan, trace.stored, wrong), _none(trace.stored)),
        *_section("parked", standing.parked, None),
        *_section("waiting", [each.what for each in standing.delays], None),
        *(f"note: {each}" for each in (*trace.caveats, *_remarks(plan, trace), *standing.notes)),
        f"verdict: {_verdict(plan, sought, trace, standing, wrong, sightings)}",
    ]
    return "".join(f"{_one_line(line)}\n" for line in lines)


def _one_line(text: str) -> str:
    """An error may hold stored text, which must not pass for a line of the report."""
    line = printable(text.replace("\n", " "))
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def _none(rows: Sequence[Row] | None) -> str:
    return "unknown" if rows is None else "no row"


def _section(title: str, items: Sequence[str], otherwise: str | None) -> Iterator[str]:
    if items:
        yield f"{title}:"
        yield from (f"  {item}" for item in items[:_MOST_LISTED])
    elif otherwise:
        yield f"{title}: {otherwise}"
    if len(items) > _MOST_LISTED:
        yield f"  and {len(items) - _MOST_LISTED:,} more"


def _worth_telling(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Those that are left out come first, the nearest to the view before others.

    Where a LEFT JOIN is kept as two parts, what one of them leaves out the other may take.
    """
    takers = {(each.depth, each.select, each.rows): each.part for each in sightings if each.fate is Fate.TAKEN}
    told = {
        (each.fate, each.rows, each.reason): each
        for each in sightings
        if each.fate is not Fate.LEFT_OUT or takers.get((each.depth, each.select, each.rows), each.part) is each.part
    }
    return sorted(told.values(), key=lambda each: (each.fate.value, -each.depth))


def _sighting(each: Sighting) -> str:
    match each.fate:
        case Fate.TAKEN:
            return f"{each.rows}: taken"
        case Fate.LEFT_OUT:
            return f"{each.rows}: left out, since {each.reason}"
        case Fate.UNTOLD:
            return f"{each.rows}: cannot tell, since a condition fails with an error on one of these rows"
    return each.reason


def _rows(plan: ViewPlan, rows: Sequence[Row] | None, wrong: dict[Key, WrongRow]) -> list[str]:
    """The wrong ones come first."""
    columns = [each for each in plan.columns if each.name in plan.target.key or not each.name.startswith(ADDED_PREFIX)]
    keyed = [(values_in(row, plan.target.key), row) for row in rows or ()]
    keyed.sort(key=lambda each: (each[0] not in wrong, in_key_order(each[0])))
    return [assignments(columns, row) for _, row in keyed]


def _remarks(plan: ViewPlan, trace: Trace) -> Iterator[str]:
    keys = [values_in(row, plan.target.key) for row in trace.given or ()]
    if len(set(keys)) < len(keys):
        yield "the query gives several rows with one key, and the view can hold only one of them"
    if volatile := sorted(plan.traits.volatile_columns - set(plan.target.key)):
        yield f"{', '.join(volatile)} may differ from one run of the query to the next, and was not compared"


def _verdict(
    plan: ViewPlan,
    sought: Sought,
    trace: Trace,
    standing: Standing,
    wrong: dict[Key, WrongRow],
    sightings: Sequence[Sighting],
) -> str:
    verify = f"materializer verify {plan.name} {sought.arguments}"
    unpark = f"mend the cause shown above, and run `materializer parked --retry {plan.name}`"
    if trace.failure:
        state = "it is parked" if standing.parked else "the view cannot be brought up to date there"
        return f"the query fails for this key, so {state}: correct the source rows, or the query"
    if wrong:
        if why := _why_it_may_be_right(plan, wrong):
            return f"cannot tell: the rows differ, but {why}; `{verify}` allows for that"
        is_one = max(len(trace.given or ()), len(trace.stored or ())) == 1
        how = _how_wrong(wrong, is_sure=not trace.caveats, is_one=is_one)
        if standing.parked:
            return f"{how}, and a key that it depends on is parked: {unpark}"
        if standing.delays:
            return f"{how}, and {standing.delays[0].what}: {standing.delays[0].advice}"
        return f"{how}, and no cause was found: unless a source has only just changed, run `{verify} --repair`"
    if trace.given is None or trace.caveats:
        advice = f"follow one source row with `--of TABLE`, or run `materializer verify {plan.name}`"
        if sought.source:
            advice = f"run `{verify}`" if trace.given is not None else f"run `materializer verify {plan.name}`"
        found = "no difference was found, but " if trace.given else ""
        return f"cannot tell: {found}not all could be checked, as the note says; {advice}"
    if standing.parked:
        return f"the view agrees with its query, but a key that it depends on is parked: {unpark}"
    if trace.is_used or (trace.given and not sought.source):
        return "the view is right: it holds what the query gives"
    verdict = f"the view is right: {_why_no_row(sightings, sought)}"
    if sought.left_open:  # A value may have been meant for a later column.
        verdict += (
            f". Only a part of the key was given: this was about {sought.words}, and any {', '.join(sought.left_open)}"
        )
    return verdict


def _why_it_may_be_right(plan: ViewPlan, wrong: dict[Key, WrongRow]) -> str | None:
    kinds = {each.kind for each in wrong.values()}
    has_partners = len(plan.dependencies.tables) > 1
    if plan.keeps_rows and (kinds == {DifferenceKind.EXTRA} or has_partners):
        return "with SKIP_DELETES the view keeps what was deleted"
    if kinds == {DifferenceKind.STALE} and any(step.traits.volatile_columns for step in plan.helpers):
        return "an aggregate here depends on the order in which rows are read"
    return None


def _how_wrong(wrong: dict[Key, WrongRow], *, is_sure: bool, is_one: bool) -> str:
    if is_one and len(wrong) == 1:
        [row] = wrong.values()
        columns = f" in {', '.join(row.columns)}" if row.columns else ""
        return f"the row {'is' if is_sure else 'seems to be'} {row.kind}{columns}"
    kinds = sorted(each.kind for each in wrong.values())
    counts = ", ".join(counted(len(list(rows)), f"{kind} row") for kind, rows in itertools.groupby(kinds))
    return f"the view {'has' if is_sure else 'seems to have'} {counts}"


def _why_no_row(sightings: Sequence[Sighting], sought: Sought) -> str:
    if any(each.fate is Fate.UNTOLD for each in sightings):
        sightings = ()
    left_out = [each for each in sightings if each.fate is Fate.LEFT_OUT]
    last = [each for each in left_out if each.depth == left_out[0].depth]
    if len(last) == 1:
        return f"the query leaves out {last[0].main}, since {last[0].reason}"
    if last:
        return f"the query leaves out {counted(len(last), 'row')}, for the reasons above"
    if sightings and all(each.fate is Fate.ABSENT for each in sightings):
        return ", and ".join(each.reason for each in sightings[:3])
    return f"the query gives no row {'from it' if sought.source else 'with this key'}"
