"""The progress with which an owner starts. No I/O."""

from typing import NamedTuple

import attrs

from materializer.database import Topic
from materializer.errors import ConfigError
from materializer.store.deliveries import Delivery, Progress, Stage


class Start(NamedTuple):
    """The progress to store. After a gap, what the feed has so far is of no use."""

    progress: Progress
    has_gap: bool


def check_knows_deletes(delivery: Delivery, *, keeps_keys: bool) -> None:
    if keeps_keys and delivery.progress and not delivery.progress.keeps_keys:
        raise ConfigError(
            f"The delivery {delivery.name} has run with on_reset, so it has no record of the keys that its receiver"
            " holds. Pass on_reset; or remove the delivery, empty the receiver, and deliver again"
        )


def start_of(
    delivery: Delivery, table_identity: str, topic: Topic, columns: tuple[str, ...], *, keeps_keys: bool
) -> Start:
    check_knows_deletes(delivery, keeps_keys=keeps_keys)
    origin = (table_identity, topic.identity)
    stored = delivery.progress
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
    elif stored.columns != columns:
        return Start(attrs.evolve(stored.filling_again("its columns have changed"), columns=columns), has_gap=False)
    else:
        return Start(stored, has_gap=False)
    stage = Stage.COMPARE if keeps_keys else Stage.RESET
    progress = Progress(origin=origin, columns=columns, keeps_keys=keeps_keys, stage=stage, reason=reason)
    return Start(progress, has_gap=True)
