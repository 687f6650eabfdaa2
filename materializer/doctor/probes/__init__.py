"""The probes, in the order of the report. To add one, put it in its module's `PROBES`; for a query, see `shapes`."""

from materializer.doctor.probes import (
    clocks,
    column_types,
    delivery,
    documents,
    drops,
    feeds,
    group_values,
    groups,
    handler,
    locks,
    nested,
    queries,
    readers,
    swap,
    time_buckets,
    writes,
)

PROBES = (
    *writes.PROBES,
    *queries.PROBES,
    *time_buckets.PROBES,
    *groups.PROBES,
    *group_values.PROBES,
    *documents.PROBES,
    *nested.PROBES,
    *delivery.PROBES,
    *column_types.PROBES,
    *feeds.PROBES,
    *clocks.PROBES,
    *readers.PROBES,
    *locks.PROBES,
    *swap.PROBES,
    *drops.PROBES,
    *handler.PROBES,
)
