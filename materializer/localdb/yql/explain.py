"""The plan that EXPLAIN gives, with the members and names of YDB's `kqp_query_plan.cpp`."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from materializer.localdb.options import DATABASE
from materializer.localdb.yql.bounds import Bound, BoundKind, KeyBounds

_READ_OPERATORS = {"FullScan": "TableFullScan", "Scan": "TableRangeScan", "Lookup": "TablePointLookup"}
_UNBOUNDED = Bound(BoundKind.INTERVAL)
_RANGES_AT_RUN_TIME = "%kqp%tx_result_binding_0_0"


class TableAccess(NamedTuple):
    """An entry in the plan's `tables`. `section` is "reads" or "writes"."""

    path: str
    section: str
    details: Mapping[str, Any]


@attrs.frozen(eq=False)
class PlanNode:
    """A node of the plan's tree. Only a stage, whose `category` is empty, has an operator."""

    name: str
    children: Sequence["PlanNode"] = ()
    category: str = ""
    properties: Mapping[str, Any] = attrs.Factory(dict)
    access: TableAccess | None = None

    def walk(self) -> Iterator["PlanNode"]:
        yield self
        for child in self.children:
            yield from child.walk()


CONSTANT = PlanNode("ConstantExpr")


def _named(path: str) -> dict[str, str]:
    return {"Table": path.removeprefix(f"{DATABASE}/"), "Path": path}


def _present(members: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}


def _range_text(column: str, bound: Bound, *, listed: bool = False) -> str:
    if bound.kind is BoundKind.POINT:
        return f"{column} [{bound.low}, {bound.low}]" if listed else f"{column} ({bound.low})"
    return f"{column} {bound.low or '(-∞'}, {bound.high or '+∞)'}"


def range_read(
    path: str, key: Sequence[str], bounds: KeyBounds, columns: Sequence[str], *, limit: str = "", reverse: bool = False
) -> PlanNode:
    """A read of the ranges that a condition allows, or of all rows."""
    points: list[str] = []
    operator: dict[str, Any]
    if not bounds.ranges:
        kind = "FullScan"
        intervals = [_range_text(column, _UNBOUNDED) for column in key]
        operator = {"ReadRanges": intervals}
    elif bounds.is_one_interval:
        texts = list(map(_range_text, key, itertools.chain(bounds.ranges[0], itertools.repeat(_UNBOUNDED))))
        points = texts[: bounds.fixed]
        intervals = texts[bounds.fixed :]
        kind = "Scan" if intervals else "Lookup"
        operator = {"ReadRange": texts}
    else:
        kind = "Scan"
        listed = bounds.ranges if bounds.count else ()
        intervals = [_range_text(*pair, listed=True) for one in listed for pair in zip(key, one, strict=False)]
        operator = {
            "ReadRanges": intervals or _RANGES_AT_RUN_TIME,
            "ReadRangesKeys": key[: max(map(len, bounds.ranges))],
            "ReadRangesPointPrefixLen": str(bounds.fixed),
            "ReadRangesExpectedSize": str(bounds.count or ""),
        }
    operator |= {**_named(path), "ReadColumns": columns, "ReadLimit": limit, "Reverse": reverse}
    read = {"type": kind, "lookup_by": points, "scan_by": intervals, "limit": limit, "reverse": reverse}
    access = TableAccess(path, "reads", _present(read | {"columns": columns}))
    return PlanNode(_READ_OPERATORS[kind], properties=_present(operator), access=access)


def lookup(path: str, by: Sequence[str], columns: Sequence[str], keys: PlanNode, *, joining: bool) -> PlanNode:
    """A read of the rows whose key starts with the values that another node gives."""
    properties = {**_named(path), "Columns": columns, "LookupKeyColumns": sorted(by)}
    access = TableAccess(path, "reads", _present({"type": "Lookup", "lookup_by": sorted(by), "columns": columns}))
    return PlanNode("TableLookupJoin" if joining else "TableLookup", [keys], "Connection", properties, access)


def join(kind: str, left: PlanNode, right: PlanNode) -> PlanNode:
    name = f"{kind.title().replace(' ', '')}Join"
    if kind in ("FULL", "EXCLUSION"):
        name += " (JoinDict)"
    elif kind != "CROSS":
        name += " (MapJoin)"
    return PlanNode(name, [left, right])


def write(path: str, columns: Sequence[str], rows: PlanNode, *, erases: bool) -> PlanNode:
    details = {"type": "MultiErase"} if erases else {"type": "MultiUpsert", "columns": sorted(columns)}
    stage = PlanNode("Delete" if erases else "Upsert", [rows], "", _named(path), TableAccess(path, "writes", details))
    return PlanNode("Effect", [stage], "Effect")


def statement(root: PlanNode, subqueries: Sequence[PlanNode], *, has_result: bool) -> list[PlanNode]:
    """The top nodes of one statement. A subquery that is no source of it is computed beforehand."""
    nodes = [PlanNode("ResultSet", [root], "ResultSet") if has_result else root]
    for subquery in reversed(subqueries):  # an inner one comes before the one that contains it
        if not any(subquery is node for top in nodes for node in top.walk()):
            nodes.append(PlanNode("Precompute", [subquery], "Materialize"))
    return nodes


def document(nodes: Sequence[PlanNode]) -> str:
    tables: dict[str, dict[str, Any]] = {}
    for node in dict.fromkeys(node for top in nodes for node in top.walk()):
        if access := node.access:
            tables.setdefault(access.path, {"name": access.path}).setdefault(access.section, []).append(access.details)
    numbers = itertools.count(1)
    tree = {"Node Type": "Query", "PlanNodeType": "Query", "Plans": [_described(node, numbers) for node in nodes]}
    meta = {"version": "0.2", "type": "query"}
    return json.dumps({"meta": meta, "tables": [tables[path] for path in sorted(tables)], "Plan": tree})


def _described(node: PlanNode, numbers: Iterator[int]) -> dict[str, Any]:
    children = [_described(child, numbers) for child in node.children]
    described: dict[str, Any] = {"PlanNodeId": next(numbers), "Node Type": node.name}
    if node.category:
        described |= node.properties
        if node.category != "Effect":  # the one category that YDB does not print
            described["PlanNodeType"] = node.category
    else:
        inputs = [{"ExternalPlanNodeId": child["PlanNodeId"]} for child in children]
        name = "Iterator" if node is CONSTANT else node.name
        described["Operators"] = [{"Name": name, **node.properties, "Inputs": inputs}]
        if node.access:
            described["Tables"] = [node.properties["Table"]]
    return described | _present({"Plans": children})
