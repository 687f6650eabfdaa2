"""The tuning of a connection to YDB."""

import attrs


@attrs.frozen(kw_only=True)
class DatabaseTuning:
    """The time limits and sizes of one connection."""
