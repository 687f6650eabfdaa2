"""The five tables of JOB mode as values. Ages are in seconds, by the database's clock."""

import enum

import attrs

from materializer.definitions.lookup import DICTIONARY_JOB

COORDINATOR = "ydbmv$coordinator"
BELL = "ydbmv$bell"
OUR_MARK = ",engine:materializer"
"""It ends the identity of a runner that holds a `presence` lock. The Java tool's runners hold none."""


def presence(runner: str) -> str:
    return f"ydbmv_runner_{runner}"


def is_dictionary(job: str) -> bool:
    return job.lower() == DICTIONARY_JOB


class Kind(enum.StrEnum):
    START = "START"
    STOP = "STOP"
    SCAN = "SCAN"
    NOSCAN = "NOSCAN"


class Stage(enum.StrEnum):
    CREATED = "CREATED"
    TAKEN = "TAKEN"
    SUCCESS = "SUCCESS"
    ERROR = "ERROR"


@attrs.frozen
class JobRow:
    """An `implied` job has no row: it is the dictionary logger, which a wanted handler needs."""

    name: str
    settings: str | None = None
    should_run: bool = True
    implied: bool = False


@attrs.frozen
class RunnerRow:
    id: str
    identity: str = OUR_MARK
    age: float = 0

    @property
    def is_ours(self) -> bool:
        return self.identity.endswith(OUR_MARK)


@attrs.frozen
class Placed:
    runner: str
    job: str
    settings: str | None = None


@attrs.frozen
class Command:
    """`kind` and `stage` are plain text, because operators write commands too."""

    runner: str
    number: int
    kind: str
    job: str
    target: str | None = None
    settings: str | None = None
    stage: str = Stage.CREATED
    diagnosis: str | None = None
    age: float = 0

    @property
    def is_pending(self) -> bool:
        return self.stage in (Stage.CREATED, Stage.TAKEN)


@attrs.frozen
class ScanRow:
    job: str
    view: str
    settings: str | None = None
    accepted: bool = False
    runner: str | None = None
    number: int | None = None


@attrs.frozen
class Snapshot:
    """`commands` has the pending and the latest ones, oldest first. `batch_readers` are handlers with BATCH inputs."""

    jobs: tuple[JobRow, ...] = ()
    runners: tuple[RunnerRow, ...] = ()
    placed: tuple[Placed, ...] = ()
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
        return [job.name for job in self.jobs if job.should_run and job.name in self.batch_readers]

    def all_jobs(self) -> dict[str, JobRow]:
        jobs = {job.name: job for job in self.jobs if job.name.lower() != COORDINATOR}
        if self.dictionary_users and not any(map(is_dictionary, jobs)):
            jobs[DICTIONARY_JOB] = JobRow(DICTIONARY_JOB, implied=True)
        return dict(sorted(jobs.items()))
