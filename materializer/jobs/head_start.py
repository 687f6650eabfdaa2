"""`HeadStart`: the choice that a process made to see that a handler can run, kept for the start that follows."""

import attrs

from materializer.definitions.choice import Choice
from materializer.deployment.table import Observed


@attrs.frozen
class HeadStart:
    """A `choice` with nothing blocked, and the deployment that it was made from.

    Its tables were described before the lock was taken. Whatever an earlier owner does to them shows in the views'
    rows. Any other change is as if it had come just after the start, and the `Lookout` finds it.
    """

    handler: str
    observed: Observed
    choice: Choice

    def stands(self, now: Observed) -> bool:
        """Whether a choice would still be made from the same."""
        return not now.unreachable and self._basis(now) == self._basis(self.observed)

    def _basis(self, observed: Observed) -> object:
        state = observed.state
        views = [(place, state.view(place), observed.observations.get(place)) for place in state.kept_by(self.handler)]
        return state.scripts.get(self.handler), views
