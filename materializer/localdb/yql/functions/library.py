"""Finds a function by name, and tells one that YQL lacks from one that only this server lacks."""

from functools import partial

from materializer.localdb.status import invalid, unsupported
from materializer.localdb.values import types
from materializer.localdb.yql.functions import binary, core, dates, digests, lists, maths, pickles, strings, yson_module
from materializer.localdb.yql.functions.registry import Function, normalized

_FUNCTIONS: dict[str, Function] = {
    name: function
    for module in (core, binary, lists, strings, maths, dates, digests, pickles, yson_module)
    for name, function in module.FUNCTIONS.items()
}
_YQL_MODULES = (
    "String Unicode Math DateTime Digest Re2 Pire Hyperscan Yson Json Json2 Url Ip Knn Histogram Roaring Pg Uuid"
)
_LACKING_PREFIXES = (
    "list dict set to from as struct tuple variant enum table type format parse evaluate current add remove tz pg "
    "test flip clear way visit try expand force choose rename spread gather combine flatten callable pickle unpickle "
    "staticmap staticzip instanceof ensure assume untag weakfield udf version file secure system "
    "histogram linearhistogram loghistogram udaf bit aggregate multiaggregate session rownumber rank denserank lag "
    "lead firstvalue lastvalue nthvalue ntile grouping nullif concat optional void empty generic unit"
)


def find_function(name: str) -> Function:
    if function := _FUNCTIONS.get(normalized(name)):
        return function
    if of := types.find_primitive(name):
        return Function(name, partial(core.typed_literal, of))
    module, separator, _ = name.partition("::")
    if separator and module not in _YQL_MODULES.split():
        raise invalid(f"Module not loaded for script type: {module}")
    if separator or normalized(name).startswith(tuple(_LACKING_PREFIXES.split())):
        raise unsupported(f"the function {name}")
    raise invalid(f"Unknown builtin: {name}")
