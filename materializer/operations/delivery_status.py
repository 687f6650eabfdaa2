"""What `status` gives of a delivery, and how that follows from what it has read. Nothing here does I/O."""

import attrs

from materializer.feeds.lag import InputStatus
from materializer.operations.status_model import Cause, HandlerFacts, handler_status
from materializer.store.deliveries import Delivery, Stage, is_receivers_error
from materializer.store.parked import ParkedKey

_SLOW_SECONDS = 1


@attrs.frozen(kw_only=True)
class DeliveryStatus:
    """The state of one delivery.

    Attributes:
        name: The delivery's name.
        view: The view that it delivers.
        destination: That view's `DESTINATION`, if it has one.
        state: As in `HandlerStatus`.
        owner: The process that delivers, if any does.
        stage: `reset`, `compare` or `fill` while it hands over every row, and then `live`. It is `None` until an owner
            has begun, also after a restart.
        reason: Why it last began to hand over every row, or is about to.
        rows_done: The keys that the stage has covered.
        rows_total: An estimate of the view's rows.
        lag_seconds: The age of the oldest change that is not yet delivered.
        trend: Whether the lag is `growing`, `shrinking` or `steady`.
        cause: Why it is behind: `no owner`, `paused`, `blocked`, `receiver down`, `retrying`, `stalled feed`, `slow
            receiver`, `filling` or `backlog`.
        detail: The same in a sentence.
        last_error: The latest error, which may have passed.
        last_error_at: When that was, in Unix seconds.
        queued: How many changes wait in memory.
        input: How far it has read its changefeed.
        parked: How many keys the receiver refuses.
        parked_examples: Up to five of them.
    """

    name: str
    view: str
    destination: str | None
    state: str
    owner: str | None
    stage: Stage | None
    reason: str | None
    rows_done: int
    rows_total: int
    lag_seconds: float | None
    trend: str | None
    cause: Cause | None
    detail: str | None
    last_error: str | None
    last_error_at: float | None
    queued: int
    input: InputStatus
    parked: int
    parked_examples: tuple[ParkedKey, ...]


def delivery_status(
    delivery: Delivery, facts: HandlerFacts, parked: int, examples: tuple[ParkedKey, ...]
) -> DeliveryStatus:
    """`facts` are those of the delivery's job, which has one input and no views."""
    job = handler_status(facts)
    progress = None if delivery.gap else delivery.progress
    status = DeliveryStatus(
        name=delivery.name,
        view=delivery.view,
        destination=delivery.destination,
        state=job.state,
        owner=job.owner,
        stage=progress.stage if progress else None,
        reason=progress.reason if progress else delivery.gap,
        rows_done=progress.rows_done if progress else 0,
        rows_total=max(progress.rows_total, progress.rows_done) if progress else 0,
        lag_seconds=job.lag_seconds,
        trend=job.trend,
        cause=job.cause,
        detail=job.detail,
        last_error=job.last_error,
        last_error_at=job.last_error_at,
        queued=job.queued,
        input=job.inputs[0],
        parked=parked,
        parked_examples=examples,
    )
    cause, detail = _own_cause(status, job.slowest_query.p99_seconds if job.slowest_query else 0)
    return attrs.evolve(status, cause=cause, detail=detail)


def _own_cause(status: DeliveryStatus, call_seconds: float) -> tuple[Cause | None, str | None]:
    """The job's cause in a delivery's terms. All that its job times is the calls of the receiver."""
    if status.cause is Cause.PAUSED:
        return Cause.PAUSED, f"paused, until `materializer resume delivery:{status.name}`"
    if status.cause is Cause.RETRYING and is_receivers_error(status.last_error or ""):
        return Cause.RECEIVER_DOWN, f"retrying, since {status.last_error}"
    if status.cause not in (None, Cause.SLOW_QUERY, Cause.BACKLOG):
        return status.cause, status.detail
    is_filling = status.stage is not Stage.LIVE
    if call_seconds >= _SLOW_SECONDS and (is_filling or status.cause):
        return Cause.SLOW_RECEIVER, f"a call of the receiver takes up to {call_seconds:.1f} s"
    if is_filling:
        return Cause.FILLING, f"handing over every row, because {status.reason or 'it is new'}"
    return status.cause, status.detail
