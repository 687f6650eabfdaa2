"""The channels of notifications. Processes of different releases meet on them, so the names must stay."""

from materializer.database import lock_name

CLUSTER = lock_name("ydbmv$bell")
"""The tables of JOB mode have changed."""
DEPLOYS = lock_name("ydbmv$deploys")
"""The deployment has changed."""


def requests_to(job: str) -> str:
    """A request to the job's owner was posted or withdrawn."""
    return lock_name(f"ydbmv$requests-{job}")


def replies_of(job: str) -> str:
    return lock_name(f"ydbmv$replies-{job}")
