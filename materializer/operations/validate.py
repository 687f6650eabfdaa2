"""`validate`: every problem of the configured definitions against the database. It writes nothing."""

import time
from collections.abc import Iterator

from materializer.config import Config, tables_with_feed_settings
from materializer.definitions.bindings import check_bindings
from materializer.definitions.choice import unadopted_problem
from materializer.definitions.inspection import Inspection
from materializer.definitions.lookup import is_reserved
from materializer.definitions.stored_checks import (
    check_inputs_are_read,
    check_kept_rows,
    check_other_readers,
    check_shared_handlers,
)
from materializer.deployment.assembly import as_shared
from materializer.deployment.stored import FileScripts, place_of
from materializer.deployment.table import no_event, preview
from materializer.errors import DefinitionError, Problem
from materializer.feeds.flow import check_limits
from materializer.jobs.resources import Resources
from materializer.language import fingerprint
from materializer.language.syntax import Definitions
from materializer.operations.report import Report, report_of
from materializer.planning.dependencies import Resolve
from materializer.planning.findings import Finding, suggestion
from materializer.store.views import read_view_row


async def validate(resources: Resources) -> Report:
    store = resources.store
    try:
        file = await resources.source.read(needed=None)
    except DefinitionError as error:
        return Report(error.problems)
    state = (await preview(store, no_event, FileScripts.of(file, store.db.path))).state
    definitions = as_shared(file, state, store.db.path)
    inspection = await resources.inspector().inspect_for_mode(definitions)
    findings = [*inspection.findings, *_check_feed_limits(inspection, store.db.path, time.time())]
    findings += await check_other_readers(store, definitions, list(definitions.handlers.values()))
    findings += await check_inputs_are_read(store, definitions)
    findings += check_shared_handlers(file, definitions)
    findings += await check_bindings(store, definitions)
    for view in definitions.views.values():
        findings += await check_kept_rows(view, await read_view_row(store, view))
        deployed = state.view(place_of(view, store.db.path))
        if fingerprint(view) in deployed.retired and not deployed.is_dropped:
            findings.append(Finding(unadopted_problem(view, deployed)))
    findings += _unused_view_settings(resources.config, definitions)
    findings += unused_feed_settings(resources.config, definitions)
    findings += _unknown_handlers(resources.config, definitions)
    return report_of((found.problem for found in findings), tuple(definitions.views))


def _check_feed_limits(inspection: Inspection, path: Resolve, now: float) -> Iterator[Finding]:
    read = {item for handler in inspection.definitions.handlers.values() for item in handler.inputs}
    for item, topic in inspection.topics.items():
        if item in read:
            yield from check_limits(item, inspection.tables[path(item.table)], topic, now)


def _unused_view_settings(config: Config, definitions: Definitions) -> Iterator[Finding]:
    for name in config.configured_views:
        if name not in definitions.views:
            message = f"there are settings for view {name}, which is not defined.{suggestion(name, definitions.views)}"
            yield Finding(Problem("unused-view-setting", "warning", None, message, view=name))


def unused_feed_settings(config: Config, definitions: Definitions) -> Iterator[Finding]:
    inputs = {item.table for handler in definitions.handlers.values() for item in handler.inputs}
    for name in tables_with_feed_settings(config):
        if name not in inputs:
            message = f"there are settings for the feed of {name}, which no INPUT names.{suggestion(name, inputs)}"
            yield Finding(Problem("unused-feed-setting", "warning", None, message))


def _unknown_handlers(config: Config, definitions: Definitions) -> Iterator[Finding]:
    for name in config.handlers:
        if name not in definitions.handlers and not is_reserved(name):
            message = f"job.handlers names {name}, which is not defined.{suggestion(name, definitions.handlers)}"
            yield Finding(Problem("unknown-handler", "warning", None, message, "correct it, or `run` will refuse"))
