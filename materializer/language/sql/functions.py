"""The functions that the language itself must know. Any other is YQL's, and the server's business."""

from materializer.language import tree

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

# YQL ignores case and underscores in a built-in's name.
_AGGREGATES = frozenset(
    """
    count countif sum sumif checkedsum avg avgif min max minby maxby argmin argmax some every booland boolor boolxor
    bitand bitor bitxor andbit orbit xorbit aggregatelist agglist aggrlist list aggregatelistdistinct agglistdistinct
    aggrlistdistinct listdistinct top bottom topby bottomby topfreq mode median percentile stddev stddevpop
    stddevpopulation populationstddev stddevsamp stddevsample variance variancepop variancepopulation populationvariance
    varpop variancesample variancesamp varsamp correlation corr covariance covar covariancesample covarsamp
    covariancepopulation covarpop histogram histogramcdf hyperloglog hll countdistinctestimate aggregateby
    multiaggregateby udaf grouping stringagg arrayagg groupconcat jsonarrayagg jsonagg anyvalue
    """.split()  # noqa: SIM905
)


def normal_name(call: tree.Call) -> str:
    return call.function.lower().replace("_", "")


def is_aggregate(call: tree.Call) -> bool:
    return normal_name(call) in _AGGREGATES or bool(call.is_distinct or call.order_by or call.filter)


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
        case "extract" if len(arguments) != 2 or word_in(arguments[0]) not in EXTRACTED_FIELDS:
            return f"the field of EXTRACT is one of {', '.join(EXTRACTED_FIELDS).upper()}; YQL's DateTime has more"
    return None
