"""`HandlerPlan`: one handler as it runs."""

from collections.abc import Mapping
from typing import Self

import attrs

from materializer.database import Topic
from materializer.definitions.inspection import Inspection
from materializer.language.syntax import Definitions, Handler, Input, View
from materializer.planning.dependencies import Resolve, tables_read
from materializer.planning.plan import ViewPlan
from materializer.planning.schema import Table


@attrs.frozen
class HandlerPlan:
    """A handler with the definitions that run, their plans, and the tables and feeds that they were made from.

    `definitions` may hold other handlers too. `plans` has the shadows', which are not among the handler's views.
    `path` gives a table's absolute path, by which `tables` goes.
    """

    handler: Handler
    definitions: Definitions
    plans: Mapping[str, ViewPlan]
    tables: Mapping[str, Table]
    topics: Mapping[Input, Topic]
    path: Resolve

    @classmethod
    def of(cls, inspection: Inspection, name: str, path: Resolve) -> Self:
        definitions = inspection.definitions
        return cls(
            definitions.handlers[name], definitions, inspection.plans, inspection.tables, inspection.topics, path
        )

    def table_of(self, item: Input) -> Table:
        return self.tables[self.path(item.table)]

    def inputs_of(self, view: View) -> list[Input]:
        read = tables_read(view, self.path)
        return [item for item in self.handler.inputs if self.path(item.table) in read]

    def with_shadow(self, inspection: Inspection) -> Self:
        """With the plan and the inputs of a view that was inspected beside the handler's own."""
        handler = attrs.evolve(self.handler, inputs=inspection.definitions.handlers[self.handler.name].inputs)
        definitions = attrs.evolve(self.definitions, handlers={**self.definitions.handlers, handler.name: handler})
        # What the handler's own plans were made from stands, so that a change since then is noticed.
        return attrs.evolve(
            self,
            handler=handler,
            definitions=definitions,
            plans={**inspection.plans, **self.plans},
            tables={**inspection.tables, **self.tables},
            topics={**inspection.topics, **self.topics},
        )
