"""Running chosen probes, and looking at what a run leaves."""

import re

from materializer.doctor import examine
from materializer.doctor.limits import DoctorLimits
from materializer.doctor.probes import PROBES
from materializer.localdb.namespace import Kind
from materializer.localdb.yql.runner import Runner

BY_NAME = {probe.name: probe for probe in PROBES}


async def results(config, *probes, **limits):
    """By name, those of a run with only these probes, which are given as they are or by name."""
    chosen = [BY_NAME[probe] if isinstance(probe, str) else probe for probe in probes]
    report = await examine(config, probes=chosen, limits=DoctorLimits(**limits))
    return {probe.name: probe for probe in report.probes}


def paths(server):
    return sorted(entry.path for kind in Kind for entry in server.state.namespace.entries(kind))


def rewrite_queries(monkeypatch, pattern, replacement):
    """Makes the server run something else than it was sent."""
    prepare = Runner.prepare

    def rewritten(self, text, parameters, **options):
        return prepare(self, re.sub(pattern, replacement, text, flags=re.DOTALL), parameters, **options)

    monkeypatch.setattr(Runner, "prepare", rewritten)
