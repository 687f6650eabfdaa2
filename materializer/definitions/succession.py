"""Which of a view's definitions runs, and which are retired. These are pure functions.

A view has a *built* definition, which its table was made from. `setup` and a process's file *propose* others. The one
proposed last runs, if it fits the database. One that gives way is *retired*, and no file brings it back, so that old
and new processes do not flip a view back and forth.

`file_time` is when a process read its file. A command, which proposes nothing, has 0.
"""

from collections.abc import Iterable

import attrs

from materializer.store.scripts import StoredDefinition
from materializer.store.views import Proposal, ViewRecord, ViewRow

_RETIRED_KEPT = 50


def is_retired(fingerprint: str, row: ViewRow) -> bool:
    return row.record is not None and any(each.fingerprint == fingerprint for each in row.record.replaced)


def outranks_proposal(fingerprint: str, row: ViewRow, file_time: float) -> bool:
    """Whether this definition is new, and comes from a file that was read after `setup` asked for another."""
    if row.wanted is None or row.record is None or file_time <= row.wanted.at:
        return False
    known = (*row.wanted.with_displaced, row.record.definition, *row.record.replaced, *row.record.misfits)
    return all(each.fingerprint != fingerprint for each in known)


def answers_proposal(fingerprint: str, row: ViewRow, file_time: float) -> bool:
    """Whether running this definition does what `setup` asked for, or takes its place."""
    if row.wanted is None:
        return False
    return row.wanted.fingerprint == fingerprint or outranks_proposal(fingerprint, row, file_time)


def _is_older_than_built(fingerprint: str, row: ViewRow, file_time: float) -> bool:
    if row.record is None:
        return False
    if is_retired(fingerprint, row):
        return True
    if file_time and fingerprint.startswith(f"{row.record.definition.fingerprint}+"):
        return False  # An owner that knows no options has dropped them from the record.
    return file_time <= row.record.as_of


def ranked(own: StoredDefinition, row: ViewRow, file_time: float, *, pinned: bool) -> list[StoredDefinition]:
    """The definitions that may run, best first. `own` is the file's. A `pinned` view keeps its built one."""
    built = row.record.definition if row.record else None
    order: list[StoredDefinition | None]
    if pinned:
        order = [built or own]
    elif _is_older_than_built(own.fingerprint, row, file_time):
        order = [row.wanted, built, own]
    elif outranks_proposal(own.fingerprint, row, file_time):
        order = [own, row.wanted, built]
    else:
        order = [row.wanted, own, built]
    return list({each.fingerprint: each for each in order if each}.values())


def _latest(definitions: Iterable[StoredDefinition], but: StoredDefinition) -> tuple[StoredDefinition, ...]:
    distinct = {each.fingerprint: each for each in definitions if each.fingerprint != but.fingerprint}
    return tuple(distinct.values())[-_RETIRED_KEPT:]


def succeeded(old: ViewRecord, new: ViewRecord, as_of: float) -> ViewRecord:
    """The new record with the old one's history. A file that did not fit before must not undo this adoption."""
    if old.table == new.table:
        derived = new.derived_not_null if old.derived_not_null is None else old.derived_not_null
        new = attrs.evolve(new, outputs=new.outputs | old.outputs, derived_not_null=derived)
    if old.definition.fingerprint == new.definition.fingerprint:
        misfits = _latest((*old.misfits, *new.misfits), new.definition)
        return attrs.evolve(new, replaced=old.replaced, as_of=old.as_of, misfits=misfits)
    retired = _latest((*old.replaced, *old.misfits, *new.misfits, old.definition), new.definition)
    return attrs.evolve(new, replaced=retired, as_of=as_of, misfits=())


def retiring(record: ViewRecord, *definitions: StoredDefinition) -> ViewRecord:
    """The record, with these definitions among those that no start may adopt."""
    return attrs.evolve(record, replaced=_latest((*record.replaced, *definitions), record.definition))


def adopted(record: ViewRecord, row: ViewRow, unadopted: StoredDefinition | None) -> ViewRecord:
    """What an owner stores as it starts: its fresh `record`, with the history in `row`.

    `unadopted` is the definition in its file, if that is not the one that runs.
    """
    if row.record is None:
        return record
    file_time = record.as_of
    fingerprint = record.definition.fingerprint
    answered = row.wanted if answers_proposal(fingerprint, row, file_time) else None
    proposed_at = answered.at if answered and answered.fingerprint == fingerprint else file_time
    record = succeeded(row.record, record, proposed_at)
    if unadopted and 0 < file_time < record.as_of:
        record = retiring(record, unadopted)  # After a restart, the file would pass for a newer one.
    return retiring(record, *answered.with_displaced) if answered else record


def proposing(definition: StoredDefinition, row: ViewRow, now: float) -> Proposal | None:
    """What `setup` stores for this definition, unless there is nothing to ask for.

    Going back to the built one is a request too, since a process may still bring the one that is withdrawn.
    """
    if not is_edit(definition.fingerprint, row) and row.wanted is None:
        return None
    earlier = row.wanted.with_displaced if row.wanted else ()
    displaced = tuple(each for each in earlier if each.fingerprint != definition.fingerprint)
    return Proposal(definition.text, definition.fingerprint, now, displaced)


def is_edit(fingerprint: str, row: ViewRow) -> bool:
    """Whether the view was built, and from another definition than this."""
    return row.record is not None and row.record.definition.fingerprint != fingerprint
