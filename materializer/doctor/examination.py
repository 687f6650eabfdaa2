"""One run of `doctor`: make the scratch folder, run the probes in it, remove it, and judge the rights."""

import contextlib
import logging
from collections.abc import AsyncIterator, Sequence

import anyio
import attrs

from materializer.config import Config
from materializer.database import BRIEFLY, Database, Driver, open_database, retry
from materializer.doctor import folders
from materializer.doctor.limits import DoctorLimits
from materializer.doctor.probe import Probe
from materializer.doctor.probes import PROBES
from materializer.doctor.report import DoctorReport, Outcome, ProbeResult
from materializer.doctor.rights import judge_rights
from materializer.doctor.running import failure, run_probes
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError, counted
from materializer.planning.yql import Query
from materializer.store.databases import ConnectedDatabases, Databases
from materializer.tasks import background, hosted

log = logging.getLogger("materializer.doctor")

_SESSIONS = 32
_USUAL_LIMITS = DoctorLimits()


async def examine(
    config: Config, driver: Driver | None = None, probes: Sequence[Probe] = PROBES, limits: DoctorLimits = _USUAL_LIMITS
) -> DoctorReport:
    """Runs the probes on the configured server, and judges the user's rights."""
    # In a task of its own, where no cancellation of the caller can cut the removal short.
    async with hosted(_examination(config, driver, probes, limits)) as report:
        return report


@contextlib.asynccontextmanager
async def _examination(
    config: Config, driver: Driver | None, probes: Sequence[Probe], limits: DoctorLimits
) -> AsyncIterator[DoctorReport]:
    # Sessions and metrics of its own, so that it takes nothing from an engine that runs in this process.
    connection = None if driver else attrs.evolve(config.connection, pool_size=_SESSIONS)
    async with open_database(connection, driver=driver) as db, background() as tasks:
        version = await _version(db, limits)
        databases = ConnectedDatabases(db, config, tasks)
        rights = await judge_rights(config, databases, limits)
        results = await _in_a_scratch_folder(databases, config, probes, limits)
    yield DoctorReport(version, (*results, *rights))


async def _version(db: Database, limits: DoctorLimits) -> str | None:
    try:
        [rows] = await db.read(Query("SELECT CAST(Version() AS Utf8) AS version;"), timeout=limits.wait_seconds)
    except DatabaseError:
        return None
    return next((version for (version,) in rows.tuples()), None)


async def _in_a_scratch_folder(
    databases: Databases, config: Config, probes: Sequence[Probe], limits: DoctorLimits
) -> list[ProbeResult]:
    db = databases.main
    try:
        listings = await folders.existing_folders(db, config.job.control_dir)
    except DatabaseError as error:
        return _without_a_folder(db.path(config.job.control_dir), error, probes)
    # Never in a folder that is still to be made: it would stay ours, and `setup` may be filling it meanwhile.
    parent = next(iter(listings), db.name)
    scratch = Scratch(databases, folders.new_folder(parent), config, limits)
    may_exist = True
    try:
        try:
            await scratch.change(lambda: db.make_folder(scratch.folder))
        except DatabaseError as error:
            may_exist = error.status != "UNAUTHORIZED"
            results = _without_a_folder(parent, error, probes)
        else:
            results = [ProbeResult("scratch folder", Outcome.PASSED, f"Made {scratch.folder}")]
            results += await run_probes(scratch, probes)
            others = [path for listing in listings.values() for path in folders.scratch_folders(listing)]
            if others:
                results.append(await _remove_abandoned(scratch, others))
    finally:
        with anyio.CancelScope(shield=True):
            await scratch.close()
            removal = [await _remove(scratch)] if may_exist else []
    return results + removal


def _without_a_folder(parent: str, error: DatabaseError, probes: Sequence[Probe]) -> list[ProbeResult]:
    advice = "Run doctor again when that is mended."
    if error.status == "UNAUTHORIZED":
        advice = f"Grant this user ydb.granular.create_directory on {parent}, or run doctor as one who has it too."
    seen = f"Cannot make a folder in {parent}: {error}"
    return [
        failure("scratch folder", seen, f"So nothing was tried on this server. {advice}"),
        *(ProbeResult(probe.name, Outcome.SKIPPED, "There is no scratch folder") for probe in probes),
    ]


def _how_to_remove(limits: DoctorLimits) -> str:
    minutes = counted(round(limits.abandoned_seconds / 60), "minute")
    return f"A later run removes a scratch folder that is {minutes} old; `ydb scheme rmdir -r FOLDER` does so at once."


async def _remove(scratch: Scratch) -> ProbeResult:
    obstacle = await folders.remove_scratch_folder(scratch.db, scratch.folder, scratch.limits)
    if obstacle is None:
        return ProbeResult("clean-up", Outcome.PASSED, "The scratch folder is gone")
    seen = f"The scratch folder {scratch.folder} is left: {obstacle}"
    result = failure("clean-up", seen, f"It holds nothing of yours. {_how_to_remove(scratch.limits)}")
    log.warning("%s", result.detail)  # A run that was interrupted returns no report.
    return result


async def _remove_if_abandoned(scratch: Scratch, other: str) -> str | None:
    """Removes another run's folder if that run is over. If the folder stays, this returns why."""
    try:
        if await folders.is_abandoned(scratch.db, other, scratch.folder, scratch.limits):
            return await folders.remove_scratch_folder(scratch.db, other, scratch.limits)
        if await retry(lambda: scratch.db.describe_path(other), BRIEFLY):
            return "its run may still be going on"
    except DatabaseError as error:
        return str(error)
    return None


async def _remove_abandoned(scratch: Scratch, others: Sequence[str]) -> ProbeResult:
    """Removes the folders of runs that were killed."""
    left = []
    for other in others:
        if obstacle := await _remove_if_abandoned(scratch, other):
            left.append(f"{other} is left: {obstacle}.")
    if left:
        return ProbeResult("other runs", Outcome.WARNING, " ".join([*left, _how_to_remove(scratch.limits)]))
    return ProbeResult("other runs", Outcome.PASSED, f"What they had left is gone: {', '.join(others)}")
