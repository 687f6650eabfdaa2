"""How long `doctor` waits, and how hard it presses the server."""

import attrs


@attrs.frozen(kw_only=True)
class DoctorLimits:
    """The limits of one run of `doctor`.

    Attributes:
        wait_seconds: For one step, such as a record's arrival or the retries of one call.
        probe_seconds: For one probe.
        run_seconds: For all the probes together.
        removal_seconds: For removing a scratch folder.
        at_once: The number of probes or calls that may run at one time.
    """

    wait_seconds: float = 20
    probe_seconds: float = 90
    run_seconds: float = 300
    removal_seconds: float = 120
    at_once: int = 6

    @property
    def abandoned_seconds(self) -> float:
        """The age at which a scratch folder can no longer belong to a live run."""
        return 2 * (self.run_seconds + self.removal_seconds)
