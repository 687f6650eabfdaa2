"""The five tables of JOB mode as values. Ages are in seconds, by the database's clock."""

import enum

import attrs

from materializer.definitions.lookup import DICTIONARY_JOB, is_dictionary_job

COORDINATOR = "ydbmv$coordinator"
"""The name of the coordinator's lock, and of its row among the placed jobs."""
OUR_MARK = ",engine:materializer"
"""The end of the identity of a runner that holds a presence lock. The Java tool's runners hold none."""


def presence_lock(runner: str) -> str:
    """The name of the lock that a runner holds for as long as it is a member."""
    return f"ydbmv_runner_{runner}"


class CommandKind(enum.StrEnum):
    """What a command tells a runner to do: start or stop a job, or start or stop a scan."""

    START = "START"
    STOP = "STOP"
    SCAN = "SCAN"
    NOSCAN = "NOSCAN"


class CommandStatus(enum.StrEnum):
    """How far a command has come. It is pending until it ends in SUCCESS or ERROR."""

    CREATED = "CREATED"
    TAKEN = "TAKEN"
    SUCCESS = "SUCCESS"
    ERROR = "ERROR"


@attrs.frozen
class JobRow:
    """A job as the operator asks for it.

    An `implied` job has no row: it is the dictionary job, which a handler that should run needs.
    """

    name: str
    settings: str | None = None
    should_run: bool = True
    implied: bool = False


@attrs.frozen
class RunnerRow:
    """A registered runner. `age` is that of its last heartbeat."""

    id: str
    identity: str = OUR_MARK
    age: float = 0

    @property
    def is_ours(self) -> bool:
        return self.identity.endswith(OUR_MARK)


@attrs.frozen
class PlacedJob:
    """A job that a runner says it runs, and the settings that it started with."""

    runner: str
    job: str
    settings: str | None = None


@attrs.frozen
class Command:
    """An order to one runner. `kind` and `status` are plain text, because operators write commands too."""

    runner: str
    number: int
    kind: str
    job: str
    target: str | None = None
    settings: str | None = None
    status: str = CommandStatus.CREATED
    diagnosis: str | None = None
    age: float = 0

    @property
    def is_pending(self) -> bool:
        return self.status in (CommandStatus.CREATED, CommandStatus.TAKEN)


@attrs.frozen
class ScanRow:
    """An operator's request for a scan. Once it is `accepted`, `runner` and `number` name its command."""

    job: str
    view: str
    settings: str | None = None
    accepted: bool = False
    runner: str | None = None
    number: int | None = None


@attrs.frozen
class Snapshot:
    """All five tables at one moment.

    `commands` has the pending and the latest ones, oldest first. `batch_readers` are handlers with BATCH inputs.
    """

    jobs: tuple[JobRow, ...] = ()
    runners: tuple[RunnerRow, ...] = ()
    placed: tuple[PlacedJob, ...] = ()
    commands: tuple[Command, ...] = ()
    scans: tuple[ScanRow, ...] = ()
    batch_readers: frozenset[str] = frozenset()

    @property
    def last_number(self) -> int:
        return self.commands[-1].number if self.commands else 0

    @property
    def coordinators(self) -> list[str]:
        return [each.runner for each in self.placed if each.job == COORDINATOR]

    @property
    def dictionary_users(self) -> list[str]:
        """The jobs that should run and have BATCH inputs."""
        return [job.name for job in self.jobs if job.should_run and job.name in self.batch_readers]

    def all_jobs(self) -> dict[str, JobRow]:
        """The jobs by name, in order, with the implied one."""
        jobs = {job.name: job for job in self.jobs if job.name.lower() != COORDINATOR}
        if self.dictionary_users and not any(map(is_dictionary_job, jobs)):
            jobs[DICTIONARY_JOB] = JobRow(DICTIONARY_JOB, implied=True)
        return dict(sorted(jobs.items()))
