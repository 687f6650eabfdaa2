"""The tuning of plans, jobs and commands."""

import attrs


@attrs.frozen(kw_only=True)
class PlanLimits:
    """The numbers of rows beyond which work is done in pages. They are written into the planned queries."""

    most_rows: int = 20_000
    """A batch that gives or owns more view rows is split, and a single unit's rows are then read in slices."""
    fan_out: int = 4000
    """A look-up for a hint that finds more rows is paged, out of the way of other changes."""
    most_members_in_a_snapshot: int = 2_000_000
    """A larger group is recounted while its members are held still, since a snapshot lasts only some minutes."""
    most_rows_in_a_partition: int = 200_000
    """A window that must read a larger partition is parked, since all of that is held in memory."""
    most_bytes_in_a_partition: int = 128 << 20


@attrs.frozen(kw_only=True)
class JobIntervals:
    """How often a job's owner does what no change prompts, in seconds."""

    poll: float = 5
    """Notifications may be lost."""
    report: float = 2
    measure_lag: float = 5
    check_schema: float = 15
    looks_in_a_check: int = 60
    """A process with more tables and feeds than this takes longer than `check_schema` to look at them all."""
    check_blocked: float = 3
    check_dictionary_feeds: float = 5
    trim_history: float = 60


@attrs.frozen(kw_only=True)
class CommandIntervals:
    """The periods and time limits of operations, in seconds, and their limits in rows."""

    save_verify: float = 1
    resume_verify: float = 24 * 3600
    """A `verify` that was interrupted longer ago starts afresh."""
    traced_rows: int = 10_000
    """Following one key reads no more rows than this at a time."""
    status_silence: float = 3
    """After this long with no answer, `status` in a process that runs jobs gives what that process knows."""
