"""Running probes: a few at a time, each within a time limit, and none affected by another's failure."""

import itertools
import logging
from collections.abc import Sequence

import anyio

from materializer.database import RetryPolicy, TransientError, retry
from materializer.doctor.probe import Failed, Probe, Skipped, Warned
from materializer.doctor.report import Outcome, ProbeResult
from materializer.doctor.scratch import Scratch
from materializer.errors import DatabaseError, MaterializerError
from materializer.tasks import gather

log = logging.getLogger("materializer.doctor")

_ATTEMPTS = 3
_LONGEST_EVIDENCE = 1500
_RUN_AGAIN = "The server may be busy, so run doctor again. If that repeats:"


def failure(name: str, seen: str, meaning: str) -> ProbeResult:
    """A failed result, which says what was `seen` and then what that means."""
    ending = "..." if len(seen) > _LONGEST_EVIDENCE else "."
    return ProbeResult(name, Outcome.FAILED, f"{seen[:_LONGEST_EVIDENCE].rstrip('. ')}{ending} {meaning}")


async def run_probes(scratch: Scratch, probes: Sequence[Probe]) -> list[ProbeResult]:
    limits = scratch.limits
    slots = anyio.Semaphore(limits.at_once)
    deadline = anyio.current_time() + limits.run_seconds
    ended = {probe: anyio.Event() for probe in probes}
    results: dict[Probe, ProbeResult] = {}

    async def run(probe: Probe) -> None:
        async with slots:
            results[probe] = await skipped(probe) or await tried(probe)
        ended[probe].set()

    async def skipped(probe: Probe) -> ProbeResult | None:
        if probe.needs and probe.needs in ended:
            await ended[probe.needs].wait()
            if results[probe.needs].outcome is Outcome.FAILED:
                return ProbeResult(probe.name, Outcome.SKIPPED, f"It needs `{probe.needs.name}`, which has failed")
        return None

    async def tried(probe: Probe) -> ProbeResult:
        seconds = min(limits.probe_seconds, deadline - anyio.current_time())
        if seconds <= 0:
            seen = f"Not tried, since the others took all of {limits.run_seconds:g} s"
            return failure(probe.name, seen, "Run doctor again when the server is less busy.")
        with anyio.move_on_after(seconds):
            result = await _judged(scratch, probe)
            log.debug("%s: %s", probe.name, result.outcome)
            return result
        return failure(probe.name, f"Timed out after {seconds:.3g} s", f"{_RUN_AGAIN} {probe.meaning}")

    # Slots are given in turn, and a probe waits in its own for the one that it needs. So that one must come first.
    needed = {probe.needs for probe in probes}
    await gather(map(run, sorted(probes, key=lambda probe: (probe not in needed, not probe.is_slow))))
    return [results[probe] for probe in probes]


async def _judged(scratch: Scratch, probe: Probe) -> ProbeResult:
    try:
        return ProbeResult(probe.name, Outcome.PASSED, await _run_with_retries(scratch, probe))
    except Skipped as reason:
        return ProbeResult(probe.name, Outcome.SKIPPED, str(reason))
    except Warned as warning:
        return ProbeResult(probe.name, Outcome.WARNING, str(warning))
    except Failed as error:
        return failure(probe.name, str(error), error.meaning or probe.meaning)
    except TransientError as error:
        return failure(probe.name, str(error), f"{_RUN_AGAIN} {probe.meaning}")
    except MaterializerError as error:
        return failure(probe.name, str(error), probe.meaning)
    except Exception as error:  # An answer of a form that the engine does not expect would fail the engine too.
        log.debug("The probe %s raised", probe.name, exc_info=True)
        return failure(probe.name, f"The server's answer was not understood: {error!r}", probe.meaning)


async def _run_with_retries(scratch: Scratch, probe: Probe) -> str:
    attempts = itertools.count(1)

    def repeats_after(error: DatabaseError) -> bool:
        return isinstance(error, TransientError) and next(attempts) < _ATTEMPTS

    return await retry(lambda: probe.run(scratch), RetryPolicy(repeats_after=repeats_after))
