"""An explanation as a tree of text, or as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from materializer.errors import printable
from materializer.planning.explained import ExplainedPart, Explanation, JoinedTable

_Node = tuple[str, list["_Node"]]


def as_tree(explanation: Explanation) -> str:
    parts: list[_Node] = [
        (part.title, [*((fact, []) for fact in part.facts), _joined(part, part.tables[0])])
        for part in explanation.parts
    ]
    inferred: list[_Node] = (
        [("inferred", [(each, []) for each in explanation.inferred])] if explanation.inferred else []
    )
    lines = [explanation.title, *_branches(inferred + (parts if len(parts) > 1 else parts[0][1]), "")]
    return "".join(f"{printable(line)}\n" for line in lines)


def _joined(part: ExplainedPart, table: JoinedTable) -> _Node:
    """A table's node, with the tables that hang under it: each under the last joined of those that its ON reads."""
    order = [each.alias for each in part.tables]
    children = [each for each in part.tables[1:] if max(each.parents, key=order.index, default=order[0]) == table.alias]
    return table.join, [(f"on a change: {', '.join(table.on_change)}", []), *(_joined(part, each) for each in children)]


def _branches(nodes: list[_Node], indent: str) -> Iterator[str]:
    for number, (text, children) in enumerate(nodes, 1):
        last = number == len(nodes)
        yield f"{indent}{'└─ ' if last else '├─ '}{text}"
        yield from _branches(children, indent + ("   " if last else "│  "))


def as_mermaid(explanation: Explanation) -> str:
    """A flowchart whose arrows go the way of changes. Nodes are numbered, so users' names appear only in labels."""
    lines = [f"view[({_label(explanation.title, *explanation.inferred)})]"]
    for number, part in enumerate(explanation.parts):
        nodes = {table.alias: f"p{number}t{at}" for at, table in enumerate(part.tables)}
        main = f"p{number}t0"
        lines.append(f"subgraph p{number}[{_label(part.title)}]")
        for table in part.tables:
            node = nodes[table.alias]
            first, *rest = table.on_change
            lines.append(f"    {node}[{_label(table.join, f'on a change: {first}', *rest)}]")
            lines += [f"    {node} --> {nodes[parent]}" for parent in table.parents]
            if node != main and not table.parents:
                lines.append(f"    {node} -.-> {main}")
        lines.append("end")
        lines += [f"{main} ==>|{_label(*part.facts)}| {node}" for node in _readers(explanation, part)]
    return "flowchart TB\n" + "".join(f"    {line}\n" for line in lines)


def _readers(explanation: Explanation, part: ExplainedPart) -> list[str]:
    """The nodes that a part's rows go to."""
    if part.writes is None:
        return ["view"]
    tables = (
        (number, at, table) for number, each in enumerate(explanation.parts) for at, table in enumerate(each.tables)
    )
    return [f"p{number}t{at}" for number, at, table in tables if table.name == part.writes]


def _label(*lines: str) -> str:
    """A label with its marks as entity codes: even inside quotes, Mermaid reads HTML, Markdown and directives."""
    # Formulas, icons and \n are looked for after the codes are decoded, so an invisible character breaks them up.
    parted = (re.sub(r"([$:\\])(?=\S)", "\\1\N{WORD JOINER}", printable(line)) for line in lines)
    marks = re.compile(r"[^\w ,.()='/-]|(?<![^\W_])_|_(?![^\W_])")
    escaped = (marks.sub(lambda mark: f"#{ord(mark[0])};", line) for line in parted)
    return f'"{"<br>".join(escaped)}"'
