"""The functions that the language itself must know. Any other is YQL's, and the server's business."""

import functools
import zoneinfo

from materializer.language import tree
from materializer.language.script import back_quoted, did_you_mean

TRUNCATION_UNITS = ("second", "minute", "hour", "day", "week", "month", "quarter", "year")
EXTRACTED_FIELDS = {
    "year": "GetYear",
    "month": "GetMonth",
    "day": "GetDayOfMonth",
    "hour": "GetHour",
    "minute": "GetMinute",
    "isodow": "GetDayOfWeek",
    "doy": "GetDayOfYear",
}
"""The fields of EXTRACT, each with its function in YQL's DateTime module."""

CLOCK_TYPES = {"currentutcdate": "Date", "currentutcdatetime": "Datetime", "currentutctimestamp": "Timestamp"}

# YQL ignores case and underscores in a built-in's name. The last line has those of other dialects.
_AGGREGATES = frozenset(
    """
    count countif sum sumif avg avgif min max minby maxby some somevalue every booland boolor boolxor bitand bitor
    agglist aggrlist aggregatelist agglistdistinct aggrlistdistinct aggregatelistdistinct median percentile mode topfreq
    top bottom topby bottomby hyperloglog hll countdistinctestimate variance stddev populationvariance populationstddev
    variancepopulation variancesample stddevpopulation stddevsample varpop varp varsamp vars stddevpop stddevp
    stddevsamp stddevs correlation corr covariance covariancesample covariancepopulation covar covarsamp covars covarpop
    covarp udaf aggregateby multiaggregateby randomsample randomvalue grouping first last bitxor
    stringagg arrayagg groupconcat jsonarrayagg jsonagg anyvalue
    """.split()  # noqa: SIM905
)


def normal_name(call: tree.Call) -> str:
    return call.function.lower().replace("_", "")


def is_aggregate(call: tree.Call) -> bool:
    name = normal_name(call)
    is_known = name in _AGGREGATES or ("::" not in name and name.endswith(("histogram", "histogramcdf")))
    return is_known or bool(call.is_distinct or call.filter or order_of(call))


def order_of(call: tree.Call) -> list[tree.Sorted]:
    return [each for each in call.operands if isinstance(each, tree.Sorted)]


def is_clock(node: tree.Expression) -> bool:
    """Whether it gives the present time in UTC."""
    return isinstance(node, tree.Call) and normal_name(node) in CLOCK_TYPES


def word_in(argument: tree.Expression) -> str | None:
    """The text of a string literal, in lower case."""
    return argument.value.decode(errors="replace").lower() if isinstance(argument, tree.Text) else None


def fault_of(call: tree.Call) -> str | None:
    """What is wrong with the arguments of a function that YQL lacks, and that is lowered to others."""
    arguments = call.operands
    match normal_name(call):
        case "nullif" if len(arguments) != 2:
            return "NULLIF takes two values"
        case "datetrunc" if len(arguments) not in (2, 3) or not all(map(word_in, arguments[::2])):
            return "DATE_TRUNC takes a unit, a time and perhaps a zone, as in DATE_TRUNC('day', t, 'Europe/Berlin')"
        case "datetrunc" if word_in(arguments[0]) not in TRUNCATION_UNITS:
            return f"the unit of DATE_TRUNC is one of {', '.join(TRUNCATION_UNITS)}"
        case "datetrunc" if arguments[2:] and isinstance(zone := arguments[2], tree.Text):
            return _fault_of_zone(zone.value.decode(errors="replace"))
        case "extract" if len(arguments) != 2 or word_in(arguments[0]) not in EXTRACTED_FIELDS:
            fields = ", ".join(EXTRACTED_FIELDS).upper()
            return f"the field of EXTRACT is one of {fields}; YQL has more, such as DateTime::ToSeconds(t) for EPOCH"
    return None


def _fault_of_zone(zone: str) -> str | None:
    """The server would refuse an unknown zone only at the first row."""
    if zone in _zones():
        return None
    return f"there is no time zone {back_quoted(zone)}; {did_you_mean(zone, _zones()) or 'name one as Europe/Berlin'}"


@functools.cache
def _zones() -> frozenset[str]:
    return frozenset(zoneinfo.available_timezones())
