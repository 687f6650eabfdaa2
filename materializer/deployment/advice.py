"""Why a file's definition of a view does not run, and what to do about it."""

from typing import NamedTuple

from materializer.deployment.machine import Proposer, ViewState


class Unadopted(NamedTuple):
    """A reason, as a sentence, with its fix."""

    message: str
    fix: str


def unadopted(name: str, view: ViewState, fingerprint: str, misfit: str | None = None) -> Unadopted:
    """For a definition that is not the built one. `misfit` is its error, if it has been tried."""

    def since_it(why: str, fix: str) -> Unadopted:
        return Unadopted(f"this definition of {name} {why}, so the stored one runs", fix)

    rebuilding = view.proposed_by(Proposer.REBUILD)
    if misfit:
        return since_it(f"does not fit ({misfit})", "adopt it with `materializer apply`")
    if fingerprint == view.failed and fingerprint in view.retired:
        return since_it("has failed in a rebuild", "mend the cause and run `materializer apply` again")
    if fingerprint in view.retired:
        return since_it(
            "has been replaced by another",
            "this process has an older file, as is usual during a deploy; give it the newer one,"
            " or go back with `apply --allow-rollback`",
        )
    if rebuilding == fingerprint:
        return since_it("is being built by a rebuild", "wait for the rebuild")
    if rebuilding:
        return since_it("waits for a rebuild to end", "wait for the rebuild, or cancel it")
    if fingerprint == view.intended:
        return since_it("is deployed, and yet to be adopted by an owner", "run its handler")
    return since_it("is yet to be adopted", "adopt it with `materializer apply`")
