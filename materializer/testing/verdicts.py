"""Whether a view is right, in the words of a failed assertion."""

from materializer.database import key_text
from materializer.engine import Materializer
from materializer.errors import counted
from materializer.operations.verify import Verification
from materializer.store.parked import ParkedKey

_SHOWN_KEYS = 10


async def what_is_wrong(engine: Materializer, view: str, timeout: float | None) -> str | None:
    """Catches up, and describes how a view differs from its query. None if it does not, and has no parked key."""
    caught_up = await engine.caught_up(timeout=timeout)
    result = await engine.verify(view, restart=True, timeout=timeout)
    parked = [each for each in caught_up.parked if each.view == result.view]
    if result.ok and not parked:
        return None
    return "\n".join([*_differences(result), *_parked_keys(view, parked)])


def _differences(result: Verification) -> list[str]:
    if result.ok:
        return []
    counts = {kind: getattr(result, kind) for kind in ("missing", "stale", "extra", "failed")}
    summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    return [
        f"The view {result.view} differs from its query: {summary}",
        *_listed(list(map(str, result.examples)), sum(counts.values())),
        *(f"  note: {note}" for note in result.notes),
    ]


def _parked_keys(view: str, parked: list[ParkedKey]) -> list[str]:
    if not parked:
        return []
    return [
        f"The view {view} has {counted(len(parked), 'parked key')}, whose rows could not be written:",
        *_listed([f"parked {key_text(each.key)}: {each.error}" for each in parked[:_SHOWN_KEYS]], len(parked)),
    ]


def _listed(examples: list[str], total: int) -> list[str]:
    more = [f"and {total - len(examples):,} more"] if total > len(examples) else []
    return [f"  {line}" for line in (*examples, *more)]
