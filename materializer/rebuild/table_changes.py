"""How one table differs from another, in the words of a rebuild's plan."""

from collections.abc import Iterator, Mapping

from materializer.planning.schema import Table


def column_changes(live: Table, new: Table) -> Iterator[str]:
    """The changes of the columns and the key."""
    old_types = {column.name: column.type for column in live.columns}
    new_types = {column.name: column.type for column in new.columns}
    yield from (f"add the column {name} {kind}" for name, kind in new_types.items() if name not in old_types)
    yield from (f"drop the column {name}" for name in old_types if name not in new_types)
    for name, kind in new_types.items():
        if name in old_types and old_types[name] != kind:
            yield f"change the column {name} from {old_types[name]} to {kind}"
    if live.key != new.key:
        yield f"change the key from ({', '.join(live.key)}) to ({', '.join(new.key)})"


def index_changes(live: Table, new: Table) -> Iterator[str]:
    old_indexes = {(index.name, index.columns) for index in live.indexes}
    new_indexes = {(index.name, index.columns) for index in new.indexes}
    yield from (f"drop the index {name}" for name, _ in sorted(old_indexes - new_indexes))
    yield from (f"add the index {name} on ({', '.join(on)})" for name, on in sorted(new_indexes - old_indexes))


def option_changes(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[str]:
    yield from (f"set {name} to {value}" for name, value in after.items() if before.get(name) != value)
    yield from (f"drop the setting {name}" for name in before if name not in after)
