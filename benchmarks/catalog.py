"""The workloads by name, in the order in which they run."""

from benchmarks import flights, group_workloads, workloads

WORKLOADS: dict[str, workloads.Workload] = {
    "backlog": workloads.Backlog(),
    "updates": workloads.Updates(),
    "hot-keys": workloads.HotKeys(),
    "trickle": workloads.Trickle(),
    "fan-out": workloads.FanOut(),
    "first-fill": workloads.FirstFill(),
    "flights": flights.Flights(),
    "one-idle": workloads.Idle(),
}

GROUP_WORKLOADS: dict[str, workloads.Workload] = {
    "grouped": group_workloads.Grouped(),
    "joined": group_workloads.Joined(),
    "one-group": group_workloads.OneGroup(),
    "many-groups": group_workloads.ManyGroups(),
    "pgbench": group_workloads.Pgbench(),
}
"""Those that `benchmarks.groups` plays."""

DISTANT_WORKLOADS: dict[str, workloads.Workload] = {
    "partner": workloads.Partner(),
    "one-to-many": workloads.OneToMany(),
}
"""Those that only `benchmarks.round_trips` plays."""

EVERY_WORKLOAD = WORKLOADS | GROUP_WORKLOADS | DISTANT_WORKLOADS
