"""The tuning of replicas."""

import attrs


@attrs.frozen(kw_only=True)
class ReplicaTuning:
    """The intervals and page sizes of replicas, and of the streams that serve them."""
