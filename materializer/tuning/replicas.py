"""The tuning of replicas."""

import attrs


@attrs.frozen(kw_only=True)
class ReplicaTuning:
    """The intervals and page sizes of replicas, and of the streams that serve them."""

    page_rows: int = 2000
    """The rows that one query of a load reads."""
    heartbeat_seconds: float = 1
    """How often a replica compares itself with its feed, and tells a hub or a stream's client how fresh it is."""
    solid_lag_seconds: float = 5
    """A replica that lags by more is not solid."""
    opening_seconds: float = 10
    """How long a first load rides out passing faults before it raises one."""
    barrier_seconds: float = 10
    """How long a catch-up waits for the feed's barrier before it loads the rows again."""
    event_rows: int = 1000
    """The changed rows, and the removed keys, in one event of a stream."""
