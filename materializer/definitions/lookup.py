"""Finding handlers, views and inputs in some definitions, with clear errors for names that are not there."""

from materializer.errors import ConfigError
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.findings import suggestion_or_choices

DICTIONARY_JOB = "ydbmv$dictionary"
"""The name of the job that logs the BATCH inputs of all handlers."""


def is_dictionary_job(job: str) -> bool:
    """Whether this is the dictionary job's name, which may be in any case."""
    return job.lower() == DICTIONARY_JOB


def is_reserved(job: str) -> bool:
    """Whether this is the name of one of the Java tool's own jobs, which no definition has."""
    return job.lower().startswith("ydbmv$")


def handler_named(definitions: Definitions, name: str) -> Handler:
    if name not in definitions.handlers:
        raise ConfigError(f"There is no handler {name}.{suggestion_or_choices(name, definitions.handlers, 'handlers')}")
    return definitions.handlers[name]


def view_named(definitions: Definitions, name: str) -> View:
    if name not in definitions.views:
        raise ConfigError(f"There is no view {name}.{suggestion_or_choices(name, definitions.views, 'views')}")
    return definitions.views[name]


def handler_of(definitions: Definitions, view: str) -> Handler:
    view_named(definitions, view)
    for handler in definitions.handlers.values():
        if view in handler.views:
            return handler
    raise ConfigError(f"The view {view} is in no handler: add it to a PROCESS clause")


def handled_views(definitions: Definitions) -> set[str]:
    return {view for handler in definitions.handlers.values() for view in handler.views}


def has_batch_inputs(handler: Handler) -> bool:
    return any(item.batch for item in handler.inputs)


def batch_inputs(definitions: Definitions) -> list[Input]:
    return list(dict.fromkeys(item for each in definitions.handlers.values() for item in each.inputs if item.batch))


def consumed_inputs(handler: Handler, dictionary_consumer: str) -> dict[Input, str]:
    """The inputs that a handler's views depend on, each with the consumer that reads its feed."""
    return {item: dictionary_consumer if item.batch else handler.consumer for item in handler.inputs}


def inputs_of_job(definitions: Definitions, job: str, dictionary_consumer: str) -> dict[Input, str]:
    """The same for a job that is known only by its name."""
    if job == DICTIONARY_JOB:
        return dict.fromkeys(batch_inputs(definitions), dictionary_consumer)
    return consumed_inputs(definitions.handlers[job], dictionary_consumer)
