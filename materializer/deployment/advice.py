"""Why a file's definition of a view does not run, and what to do about it."""

from typing import NamedTuple

from materializer.deployment.machine import Source, ViewState


class Unadopted(NamedTuple):
    """A reason, as a sentence, with its fix."""

    message: str
    fix: str


def unadopted(name: str, view: ViewState, fingerprint: str, misfit: str | None = None) -> Unadopted:
    """For a definition that is not the built one. `misfit` is its error, if it has been tried."""
    rebuilding = view.proposed_by(Source.REBUILD)
    if misfit:
        why, fix = f"does not fit ({misfit})", "adopt it with `materializer apply`"
    elif fingerprint == view.failed and fingerprint in view.retired:
        why, fix = "has failed in a rebuild", "mend the cause and run `materializer apply` again"
    elif fingerprint in view.retired:
        why, fix = "has been replaced by another", "deploy the newer file, or go back with `apply --allow-rollback`"
    elif rebuilding == fingerprint:
        why, fix = "is being built by a rebuild", "wait for the rebuild"
    elif rebuilding:
        why, fix = "waits for a rebuild to end", "wait for the rebuild, or cancel it"
    elif fingerprint == view.intended:
        why, fix = "is deployed, and yet to be adopted by an owner", "run its handler"
    else:
        why, fix = "is yet to be adopted", "adopt it with `materializer apply`"
    return Unadopted(f"this definition of {name} {why}, so the stored one runs", fix)
