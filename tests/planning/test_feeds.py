"""The feeds that the planner designs, and those that it refuses."""

import pytest

from materializer.config import FeedSettings
from materializer.language import parse
from materializer.planning.feeds import FeedNeeds, check_feed, design_feed
from materializer.planning.schema import Column, Feed, FeedMode, Table, Type
from tests.shop import ORDERS


@pytest.mark.parametrize(
    ("key", "shards", "partitions", "barrier_seconds"),
    [
        ("Int64", 1, None, 1),
        ("Uint64", 1, 4, 1),
        ("Uint64", 16, None, 1),
        ("Utf8", 64, None, 5),
        ("Utf8", 512, None, 30),
    ],
)
def test_the_defaults_suit_the_table(key, shards, partitions, barrier_seconds):
    table = Table("t", (Column("id", Type(key)),), ("id",), shards=shards)
    options = design_feed(table, FeedNeeds(FeedSettings(), images=False))
    assert (options.partitions, options.barrier_seconds) == (partitions, barrier_seconds)


@pytest.mark.parametrize(
    ("fields", "words"), [({"format": "DEBEZIUM_JSON"}, "not JSON"), ({"state": "DISABLED"}, "disabled")]
)
def test_a_feed_that_cannot_be_read_is_an_error(fields, words):
    table = Table("orders", (), (), feeds=(Feed("feed", FeedMode.KEYS_ONLY, **fields),))
    [found] = check_feed(parse(ORDERS, "mv.sql").handlers["h"].inputs[0], table, "h", ["h"])
    assert (found.problem.code, found.is_error) == ("feed-unusable", True)
    assert words in found.problem.message
    assert "ADD CHANGEFEED `feed_2`" in found.problem.fix
