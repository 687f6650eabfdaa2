"""The arithmetic of groups, with no server."""

import math
import random
from fractions import Fraction

import pytest

from materializer.database.decimals import INFINITY, NAN
from materializer.language.sql.branches import Function
from materializer.planning.groups.totals import Extreme, Result, TotalsDesign
from materializer.planning.schema import Column, Type
from materializer.view_kinds.groups.stored_forms import StoredForms
from materializer.view_kinds.groups.summaries import Arithmetic, with_extremes
from materializer.view_kinds.groups.sums import DoesNotFit, average_value, sum_value, summed

DOUBLE = Type("Double")
GROUP, ID, AMOUNT = (Column(name, Type("Int64", optional=name == "amount")) for name in ("g", "id", "amount"))
WEIGHT = Column("weight", DOUBLE.nullable())
LOWEST = Extreme(AMOUNT, (AMOUNT,), (AMOUNT,))
WEIGHT_OF_HIGHEST = Extreme(AMOUNT, (AMOUNT, ID), (WEIGHT,), is_highest=True)
DESIGN = TotalsDesign(
    keys=(GROUP,),
    summed=(AMOUNT, WEIGHT),
    counted=(ID,),
    extremes=(LOWEST, WEIGHT_OF_HIGHEST, Extreme(None, (ID,), (WEIGHT,))),
    results=(Result(Column("sum1", DOUBLE.nullable()), Function.SUM, WEIGHT),),
    recomputed=(),
)
ARITHMETIC = Arithmetic(DESIGN)
FORMS = StoredForms(DESIGN)


@pytest.mark.parametrize(
    ("kind", "values", "result", "expected"),
    [
        ("Double", [1e308, 0.1, -1e308, 5e-324], "Double", 0.1),
        ("Double", [0.1] * 10, "Double", 1.0),
        ("Double", [math.inf, 1.0], "Double", math.inf),
        ("Float", [16777216.0, 1.0, 1.0], "Float", 16777218.0),
        ("Int64", [2**63 - 1, 1, -1], "Int64", 2**63 - 1),
        ("Decimal(35,0)", [10**35 - 2, 1], "Decimal(35,0)", 10**35 - 1),
        ("Decimal(22,9)", [-INFINITY, 5], "Decimal(35,9)", -INFINITY),
        ("Decimal(22,9)", [INFINITY, -INFINITY], "Decimal(35,9)", NAN),
        ("Int64", [], "Int64", None),
    ],
)
def test_a_sum_is_exact(kind, values, result, expected):
    assert sum_value(summed(Type(kind), values), Type(result)) == expected


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("Int64", [2**63 - 1, 1]),
        ("Int64", [-(2**63), -1]),
        ("Uint64", [2**64 - 1, 1]),
        ("Decimal(35,0)", [10**35 - 1, 1]),
        ("Double", [1.7e308, 1.7e308]),
        ("Float", [3e38, 3e38]),
        ("Interval", [4 * 10**15, 10**15]),
    ],
)
def test_a_sum_that_its_type_cannot_hold_does_not_wrap(kind, values):
    with pytest.raises(DoesNotFit):
        sum_value(summed(Type(kind), values), Type(kind))


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("Int64", [2**63 - 1, 2**63 - 1], float(2**63 - 1)),
        ("Double", [1.7e308, 1.7e308], 1.7e308),
        ("Decimal(22,9)", [1, 2], 2),
        ("Decimal(22,9)", [2, 3], 2),
        ("Interval", [-3, -4], -4),
        ("Bool", [True, False], 0.5),
    ],
)
def test_an_average_never_overflows_and_rounds_half_to_even(kind, values, expected):
    assert average_value(summed(Type(kind), values), Type(kind)) == expected


@pytest.mark.parametrize("passing", [1e300, math.inf, -math.inf, math.nan])
def test_a_float_sum_recovers_once_a_wild_value_is_gone(passing):
    total = summed(DOUBLE, [0.1, passing, 0.2]).minus(summed(DOUBLE, [passing]))
    assert sum_value(total, DOUBLE) == float(Fraction(0.1) + Fraction(0.2))


@pytest.mark.parametrize("seed", range(30))
def test_folding_deltas_in_any_order_gives_what_a_recount_does(seed):
    """A seek sees members that are ahead of the deltas which were read, as it does beside a running first step."""
    draw = random.Random(seed)
    members = {}
    summary = ARITHMETIC.empty
    pending = []

    def write():
        ids = draw.sample(range(6), draw.randint(1, 3))
        gone = [members.pop(each) for each in ids if each in members]
        for each in (each for each in ids if draw.random() < 0.6):
            members[each] = (0, draw.choice([1, 2, 3, None]), draw.choice([0.1, -0.0, 1e300, math.nan, None]), each)
        delta = ARITHMETIC.delta(gone, [members[each] for each in ids if each in members])
        pending.append(FORMS.delta(FORMS.of_delta(delta)))

    for _ in range(60):
        for _ in range(draw.randint(0, 3)):
            write()
        read = draw.sample(pending, len(pending))
        pending.clear()
        if is_overtaken := draw.random() < 0.4:
            write()
        folded = ARITHMETIC.folded(summary, read)
        recount = ARITHMETIC.summary(list(members.values()))
        stored = FORMS.of_summary(with_extremes(folded.summary, {at: recount.extremes[at] for at in folded.lost}))
        assert is_overtaken or stored == FORMS.of_summary(recount)
        summary = FORMS.summary(stored)


def test_totals_that_no_members_could_have_are_not_folded():
    member = (0, 1, 0.5, 1)
    other = (0, 2, 0.5, 1)
    assert ARITHMETIC.folded(ARITHMETIC.empty, [ARITHMETIC.delta([member], [])]) is None
    assert ARITHMETIC.folded(ARITHMETIC.summary([member]), [ARITHMETIC.delta([other], [])]) is None


def test_the_stored_form_is_that_of_the_first_release_that_had_one():
    summary = ARITHMETIC.summary([(0, 6, 0.5, 1), (0, None, math.inf, 2)])
    stored = FORMS.of_summary(summary)
    assert stored[8:] == b'[2,1,3,1,0,0,0,2,1,1073,1,0,0,2,1,6,1,6,1,{"f":"0.5"},1,1,{"f":"0.5"}]'
    assert FORMS.summary(stored) == summary
    assert FORMS.summary(stored.replace(b"[2,", b"[3,")) is None
    assert FORMS.summary(b"") is None
