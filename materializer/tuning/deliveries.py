"""The tuning of deliveries."""

import attrs


@attrs.frozen(kw_only=True)
class DeliveryTuning:
    """The sizes and intervals of deliveries."""

    batch_rows: int = 500
    batch_bytes: int = 1 << 20
    """A wider row makes a batch of its own."""
    queued_keys: int = 5000
    """The feed is not read while as many changes wait."""
    look_seconds: float = 15
    """How often an owner looks at its table, its own row and its lag."""
    first_retry_seconds: float = 1
    """The pause before a parked key is tried again. It doubles, up to `longest_retry_seconds`."""
    longest_retry_seconds: float = 60
