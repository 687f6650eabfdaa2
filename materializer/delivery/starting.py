"""The progress with which an owner starts. No I/O."""

from typing import NamedTuple

import attrs

from materializer.database import Topic
from materializer.errors import ConfigError
from materializer.store.deliveries import Delivery, Progress, Stage


class Start(NamedTuple):
    """The progress to store. After a gap, what the feed has so far is of no use.

    It `may_leave_ghosts` if a gap is to be made up for, and the record of keys has been lost too.
    """

    progress: Progress
    has_gap: bool
    may_leave_ghosts: bool = False


def check_knows_deletes(delivery: Delivery, *, keeps_keys: bool) -> None:
    if keeps_keys and delivery.progress and not delivery.progress.keeps_keys:
        raise ConfigError(
            f"The delivery {delivery.name} has run with on_reset, so it has no record of the keys that its receiver"
            " holds. Pass on_reset; or remove the delivery, empty the receiver, and deliver again"
        )


def start_of(
    delivery: Delivery, table_identity: str, topic: Topic, columns: tuple[str, ...], key_record: str | None
) -> Start:
    """There is no `key_record` for a delivery with an `on_reset`."""
    keeps_keys = key_record is not None
    key_record = key_record or ""
    check_knows_deletes(delivery, keeps_keys=keeps_keys)
    origin = (table_identity, topic.identity)
    stored = delivery.progress
    has_lost_keys = keeps_keys and stored is not None and stored.key_record != key_record
    if stored is None:
        reason = "it is new"
    elif delivery.gap:
        reason = delivery.gap
    elif stored.origin[0] != table_identity:
        reason = "the view has another table"
    elif stored.origin != origin:
        reason = "its feed was created anew"
    elif any(partition.committed < partition.start for partition in topic.partitions):
        reason = "its feed dropped records before they were read"
    elif stored.keeps_keys != keeps_keys:
        reason = "it has been given an on_reset"
    elif (stored.columns, stored.key_record) != (columns, key_record):
        # The feed still has every delete, and a fill puts all the other keys on record again.
        reason = "its columns have changed" if stored.columns != columns else "its record of keys was dropped"
        progress = attrs.evolve(stored.filling_again(reason), columns=columns, key_record=key_record)
        return Start(progress, has_gap=False, may_leave_ghosts=has_lost_keys and stored.stage is Stage.COMPARE)
    else:
        return Start(stored, has_gap=False)
    stage = Stage.COMPARE if keeps_keys else Stage.RESET
    progress = Progress(
        origin=origin, columns=columns, keeps_keys=keeps_keys, key_record=key_record, stage=stage, reason=reason
    )
    return Start(progress, has_gap=True, may_leave_ghosts=has_lost_keys)
