"""Each probe against a server that is broken in the one way that it looks for."""

import json
import re

import pytest

from materializer.doctor.probes.column_types import TYPE_GROUPS
from materializer.doctor.probes.shapes import SHAPES
from materializer.localdb.coordination.semaphore import Semaphore
from materializer.localdb.coordination.stream import SessionStream
from materializer.localdb.protos import topic_pb
from materializer.localdb.services.scheme import SchemeService
from materializer.localdb.services.topic import TopicService
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables import records, transaction
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.tables.view import TableView
from materializer.localdb.topics import describe
from materializer.localdb.topics.partition import Partition
from materializer.localdb.values import numbers, zones
from materializer.localdb.yql import explain
from tests.doctor.support import BY_NAME, paths, results, rewrite_queries

BREAKAGES = []


def breaks(probe, saying, *, by_waiting=False):
    """Registers a function that breaks the server. A fault that shows only `by_waiting` gets a short wait."""

    def register(breakage):
        BREAKAGES.append(pytest.param(probe, saying, by_waiting, breakage, id=breakage.__name__))
        return breakage

    return register


def after(monkeypatch, owner, method, action):
    """Has `action` called with the arguments, after each call of the method."""
    original = getattr(owner, method)

    def followed(*arguments):
        result = original(*arguments)
        action(*arguments)
        return result

    monkeypatch.setattr(owner, method, followed)


@breaks("control tables", "Injected fault")
def a_control_table_is_refused(server, monkeypatch):
    server.faults.fail_queries(lambda text: text.startswith("CREATE") and "/requests`" in text, "BAD_REQUEST")


@breaks("fence", "former owner's write was accepted")
def ensure_is_skipped(server, monkeypatch):
    rewrite_queries(monkeypatch, r"Ensure\(COUNT\(\*\), COUNT\(\*\) = 1ul, '.*?'\)", "COUNT(*)")


@breaks("write order", "after DELETE and UPSERT of one key: missing")
def deletes_come_last(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(DELETE FROM [^;]*;)\n(UPSERT [^;]*;)", r"\2\n\1")


@breaks("shared mode: conflict", "was committed though")
def locks_are_never_broken(server, monkeypatch):
    monkeypatch.setattr(TableView, "locks_broken", lambda self: False)


@breaks("shared mode: transaction", "Leave job.shared off")
def a_named_query_can_be_read_only_once(server, monkeypatch):
    rewrite_queries(monkeypatch, r"SELECT \* FROM \$given;", "SELECT * FROM $given WHERE false;")


@breaks("unique index", "words that the engine does not know")
def a_duplicate_is_refused_in_other_words(server, monkeypatch):
    monkeypatch.setattr(transaction, "conflict", lambda: YdbError(Status.PRECONDITION_FAILED, "Constraint violated"))


@breaks("unique index", "took a duplicate")
def a_duplicate_is_taken(server, monkeypatch):
    monkeypatch.setattr(transaction, "_check_unique_indexes", lambda view, batch: None)


@breaks("unique index", "Conflict with existing key")
def an_update_frees_no_value(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(UPDATE .* FROM AS_TABLE\(\$vacate0\))", r"\1 WHERE false")


@breaks("checksums", r"rows that differ: missing \[2, 1\]")
def null_is_pickled_as_an_empty_text(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(StablePickle\(AsTuple\(sys_v0, sys_v1,) sys_v2", r"\1 COALESCE(sys_v2, ''u)")


@breaks("joined parameters", r"joined rows: missing \[1, 4, NULL\]")
def an_empty_list_empties_a_left_join(server, monkeypatch):
    rewrite_queries(monkeypatch, r"LEFT (JOIN AS_TABLE\(\$rows2\))", r"INNER \1")


@breaks("query plans", "in a form that the engine knows")
def plans_have_another_form(server, monkeypatch):
    monkeypatch.setattr(explain, "document", lambda nodes: json.dumps({"Plan": {}}))


@breaks("query: filter on a join column", r"customers_\d+ is scanned")
def likely_is_ignored(server, monkeypatch):
    rewrite_queries(monkeypatch, r"Likely\(", "(")


@breaks("query: join of Utf8 and String", "is scanned.*slows the application")
def a_cast_is_optimised_away(server, monkeypatch):
    rewrite_queries(monkeypatch, r"CAST\((sys_keys.sys_k0) AS Utf8\)", r"\1")


@breaks("query: join of Date and Timestamp", "Wrong units for a change in c|Wrong pages")
def a_change_finds_no_rows(server, monkeypatch):
    rewrite_queries(monkeypatch, r"LIMIT 4001", "LIMIT 0")


@breaks("query: NULL keys and pages", "missing")
def null_keys_are_not_found(server, monkeypatch):
    rewrite_queries(monkeypatch, r"`n`.`b` IS NULL", "false")


@breaks("query: slices", "missing")
def a_later_slice_is_empty(server, monkeypatch):
    rewrite_queries(monkeypatch, r"`t`.`line` > \$after0", "`t`.`line` > $after0 + 9")


@breaks("query: long text", "Injected fault")
def long_queries_are_refused(server, monkeypatch):
    server.faults.fail_queries(lambda text: len(text) > 10_240, "BAD_REQUEST", times=None)


@breaks("query: SKIP_DELETES", r"missing \[3, 300, 'kept'\]")
def lost_partners_are_not_found(server, monkeypatch):
    rewrite_queries(monkeypatch, r"WHERE \(sys_absent0", "WHERE (false AND sys_absent0")


@breaks("time buckets", "hour of 2021-05-16T10:20:30Z in Asia/Kolkata starts at 2021-05-16T10:00:00Z")
def a_zone_has_other_rules(server, monkeypatch):
    rewrite_queries(monkeypatch, "Asia/Kolkata", "Asia/Karachi")


@breaks("time buckets", "Unknown time zone: America/New_York")
def zones_are_unknown(server, monkeypatch):
    monkeypatch.setattr(zones, "names", frozenset)


@breaks("groups: seek", r"missing \[NULL, -7, 5\]")
def a_seek_stops_at_null(server, monkeypatch):
    rewrite_queries(monkeypatch, r"`t`.`value1` IS NOT NULL", "true")


@breaks("groups: seek", r"members1 is scanned")
def a_seek_ignores_its_index(server, monkeypatch):
    rewrite_queries(monkeypatch, "VIEW `by_value1`", "VIEW PRIMARY KEY")


@breaks("groups: recount", "showed a row that was written after its first read")
def each_query_of_a_snapshot_reads_the_latest_rows(server, monkeypatch):
    after(monkeypatch, transaction.Transaction, "stay_open", lambda self, text: setattr(self, "snapshot", None))


@breaks("groups: recomputed aggregate", r"variance of the group \[NULL\] is 26")
def a_variance_is_that_of_a_population(server, monkeypatch):
    rewrite_queries(monkeypatch, r"VARIANCE\(", "VARIANCE_POPULATION(")


@breaks("groups: overflow", "reported without its reason")
def ensure_takes_no_computed_message(server, monkeypatch):
    rewrite_queries(monkeypatch, r"CAST\(\S+_fault` AS String\)", "'no'")


@breaks("groups: RECOMPUTE", "A sum that overflows gave a row")
def a_wide_sum_wraps(server, monkeypatch):
    rewrite_queries(monkeypatch, r"_wide`\)", "`)")


@breaks("groups: float keys", "Doubles -inf and .* have the keys")
def a_bit_is_not_inverted(server, monkeypatch):
    rewrite_queries(monkeypatch, "~FromBytes", "FromBytes")


@breaks("groups: sort order", "sorts the Uuid .* before")
def uuids_sort_as_their_text(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(ORDER BY k0, k1, k2), k3", r"\1, CAST(k3 AS String)")


@breaks("groups: averages", r"average of \(0, 1\) is 1, and the engine's is 0")
def an_average_is_rounded_up(server, monkeypatch):
    rewrite_queries(monkeypatch, r"AVG\(x\)", "MAX(x)")


@breaks("groups: sums of Decimals", "changed on its way")
def a_wide_decimal_is_not_stored(server, monkeypatch):
    rewrite_queries(monkeypatch, r"SELECT \* FROM AS_TABLE", "SELECT id FROM AS_TABLE")


@breaks("documents", r"type Double is .*0\.3,.*, and not")
def the_text_of_a_double_has_ten_digits(server, monkeypatch):
    monkeypatch.setattr(numbers, "format_double", "{:.10g}".format)


@breaks("documents", "type Bool fails")
def a_lambda_cannot_be_called_in_place(server, monkeypatch):
    server.faults.fail_queries("->", "GENERIC_ERROR", times=None)


@breaks("subqueries", "with two rows gave a row")
def ensure_lets_a_second_row_pass(server, monkeypatch):
    rewrite_queries(monkeypatch, r"<= 1\)", "<= 2)")


@breaks("groups: collecting", r"unexpected .*\[3,2,null,5,1,4\]")
def bytes_sort_otherwise(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(ORDER BY `_mv_group1`), `sort1`", r"\1, `sort1` = '\\x01\\x00\\x00', `sort1`")


@breaks("windows", "Wrong first rows of partitions: missing")
def a_limit_is_too_low_in_the_later_statements(server, monkeypatch):
    rewrite_queries(monkeypatch, r"(= \$value[1-9]\d*_0.*?LIMIT) \$limit", r"\1 1")


@breaks("clock", r"whose time has come: missing \[2\]")
def a_range_lacks_its_end(server, monkeypatch):
    rewrite_queries(monkeypatch, r"<= \$last", "< $last")


@breaks("clock", "time did not move on", by_waiting=True)
def the_time_is_compiled_into_a_query(server, monkeypatch):
    rewrite_queries(monkeypatch, r"CurrentUtcTimestamp\(\) AS", "Timestamp('2024-01-01T00:00:00Z') AS")


@breaks("handler: groups", "Wrong rows in the view")
def deltas_are_lost(server, monkeypatch):
    rewrite_queries(monkeypatch, r"AS_TABLE\(\$deltas\)", "AS_TABLE($deltas) WHERE false")


@breaks("feed delivery", "Feeds deliver nothing", by_waiting=True)
def feeds_deliver_nothing(server, monkeypatch):
    monkeypatch.setattr(Partition, "append", lambda *_: None)


@breaks("types: times", "the Timestamp .* became")
def the_feed_drops_microseconds(server, monkeypatch):
    instant = records._instant
    monkeypatch.setattr(records, "_instant", lambda unit, value: instant(unit, value)[:19] + "Z")


@breaks("types: numbers", "cannot read the record")
def the_feed_spells_nan_otherwise(server, monkeypatch):
    monkeypatch.setattr(records, "_number", lambda value: "not a number" if value != value else str(value))


@breaks("types: text", "in the view: the String")
def a_value_changes_on_its_way_into_a_view(server, monkeypatch):
    rewrite_queries(monkeypatch, r"`t`.`v1` AS", "`t`.`v1` || '!' AS")


@breaks("feed options", "retention is 86400")
def retention_is_ignored(server, monkeypatch):
    rewrite_queries(monkeypatch, r", RETENTION_PERIOD = Interval\('\w+'\)", "")


@breaks("feed options", "count of partitions is 3")
def the_partition_count_is_ignored(server, monkeypatch):
    rewrite_queries(monkeypatch, r", TOPIC_MIN_ACTIVE_PARTITIONS = \d+", "")


@breaks("feed options", "Injected fault")
def consumers_are_refused(server, monkeypatch):
    server.faults.fail_queries("ADD CONSUMER", "UNSUPPORTED")


@breaks("feed statistics", "did not count", by_waiting=True)
def written_bytes_are_not_counted(server, monkeypatch):
    monkeypatch.setattr(describe, "_bytes_written", lambda partitions: topic_pb.MultipleWindowsStat())


@breaks("barriers", "Not every partition got a barrier", by_waiting=True)
def one_partition_gets_no_barriers(server, monkeypatch):
    append = Partition.append

    def sparing(self, record, *key):
        if not (self.id == 3 and b"resolved" in record):
            append(self, record, *key)

    monkeypatch.setattr(Partition, "append", sparing)


@breaks("stalled feeds", "did not move the last write time", by_waiting=True)
def barriers_leave_the_write_time(server, monkeypatch):
    monkeypatch.setattr(describe, "_last_write_time", lambda topic, partition: 1.0)


@breaks("marker", "ms before a write that preceded it")
def a_snapshot_leaves_a_shard_behind(server, monkeypatch):
    server.faults.lag_clock(None, 5)
    monkeypatch.setattr(transaction.Transaction, "stay_open", lambda self, text: None)


@breaks("visibility", "before its row could be read")
def records_outrun_their_writes(server, monkeypatch):
    after(monkeypatch, Catalog, "create", lambda _, request, owner: server.faults.delay_visibility(request.path))


@breaks("eviction", "could still commit", by_waiting=True)
def setting_an_offset_evicts_nobody(server, monkeypatch):
    monkeypatch.setattr("materializer.localdb.services.topic.find_reader", lambda *_: None)


@breaks("frozen reader", "did not move", by_waiting=True)
def the_offset_of_a_held_partition_stays(server, monkeypatch):
    async def ignore(self, request, call):
        pass

    monkeypatch.setattr(TopicService, "commit_offset", ignore)


@breaks("locks", "Two sessions held one lock")
def locks_do_not_exclude(server, monkeypatch):
    monkeypatch.setattr(Semaphore, "count", 0)


@breaks("locks", "did not pass", by_waiting=True)
def locks_are_not_handed_over(server, monkeypatch):
    promote = Semaphore.promote_waiters

    def only_the_first(self):
        return [] if any(share.data == b"second" for share in self.waiters.values()) else promote(self)

    monkeypatch.setattr(Semaphore, "promote_waiters", only_the_first)


@breaks("swap", "one was made and the other refused")
def renames_are_made_one_by_one(server, monkeypatch):
    rename = Catalog.rename
    monkeypatch.setattr(Catalog, "rename", lambda self, moves: [rename(self, [move]) for move in moves])


@breaks("swap", "attribute did not survive")
def a_rename_drops_attributes(server, monkeypatch):
    def drop_attributes(catalog, moves):
        catalog.get(moves[-1].destination_path).description.attributes.clear()

    after(monkeypatch, Catalog, "rename", drop_attributes)


@breaks("swap", "permissions were not kept")
def permissions_are_not_copied(server, monkeypatch):
    async def ignore(self, request, call):
        pass

    monkeypatch.setattr(SchemeService, "modify_permissions", ignore)


@breaks("drops", "The consumer is still there")
def a_consumer_is_not_dropped(server, monkeypatch):
    rewrite_queries(monkeypatch, r"DROP CONSUMER `.*`", "ADD CONSUMER other")


@breaks("handler", "did not catch up", by_waiting=True)
def consumers_cannot_commit(server, monkeypatch):
    monkeypatch.setattr("materializer.localdb.topics.topic.Topic.commit", lambda *_: None)


@pytest.mark.parametrize(("probe", "saying", "by_waiting", "breakage"), BREAKAGES)
async def test_a_probe_fails_on_a_server_that_is_broken_in_its_way(
    world, monkeypatch, probe, saying, by_waiting, breakage
):
    before = paths(world.server)
    breakage(world.server, monkeypatch)
    await world.server.restart()  # It looks its services' methods up as it starts.
    result = (await results(world.config(), probe, wait_seconds=2 if by_waiting else 20))[probe]
    assert result.outcome == "failed"
    assert re.search(saying, result.detail), result.detail
    assert result.detail.endswith(BY_NAME[probe].meaning) or "is scanned" in result.detail
    assert paths(world.server) == before


async def test_every_shape_and_type_notices_writes_that_go_astray(world, monkeypatch):
    rewrite_queries(monkeypatch, r"(AS fence .*UPSERT INTO \S+ SELECT \* FROM [^;]*);", r"\1 WHERE false;")
    names = [*(shape.name for shape in SHAPES), *(f"types: {group.name}" for group in TYPE_GROUPS)]
    found = await results(world.config(), *names)
    assert [name for name in names if found[name].outcome != "failed"] == []
    assert all("Wrong rows in the view" in found[shape.name].detail for shape in SHAPES)


async def test_feeds_that_deliver_nothing_are_one_failure(world, monkeypatch):
    feeds_deliver_nothing(world.server, monkeypatch)
    found = await results(world.config(), *(name for name in BY_NAME if not name.startswith("query: ")), wait_seconds=3)
    assert [name for name, result in found.items() if result.outcome == "failed"] == ["feed delivery"]
    assert (found["types: text"].outcome, found["swap"].outcome) == ("skipped", "passed")


async def test_every_shape_notices_a_scan(world, monkeypatch):
    def scan(path, by, columns, keys, *, joining):
        return explain.PlanNode(
            "Scan", [keys], "Connection", access=explain.TableAccess(path, "reads", {"type": "FullScan"})
        )

    monkeypatch.setattr(explain, "lookup", scan)
    found = await results(world.config(), *(shape.name for shape in SHAPES))
    assert [shape.name for shape in SHAPES if "is scanned" not in found[shape.name].detail] == []


def test_every_other_probe_has_a_broken_server():
    only_warn = {"feed auto-partitioning", "notifications"}
    covered = {case.values[0] for case in BREAKAGES} | {shape.name for shape in SHAPES} | only_warn
    assert [name for name in BY_NAME if name not in covered and not name.startswith("types: ")] == []


async def test_a_shape_does_not_claim_look_ups_if_plans_cannot_be_read(world, monkeypatch):
    plans_have_another_form(world.server, monkeypatch)
    result = (await results(world.config(), "query: inner join"))["query: inner join"]
    assert result.outcome == "passed"
    assert "is unknown" in result.detail


@pytest.mark.parametrize(
    ("probe", "refused", "outcome"),
    [
        ("types: wide times", "Date32", "skipped"),
        ("types: wide decimals", "Decimal(35,10)", "skipped"),
        ("types: times", "Datetime", "failed"),
        ("groups: sums of Decimals", "Decimal(35,9)", "warning"),
        ("groups: sort order", "Uuid", "passed"),
        ("documents", "Date32", "warning"),
        ("checksums", "StablePickle", "warning"),
        ("unique index", "UNIQUE", "skipped"),
        ("feed auto-partitioning", "TOPIC_AUTO_PARTITIONING", "skipped"),
        ("swap", "GRANT", "warning"),
    ],
)
async def test_what_a_release_may_lack_is_no_failure(world, probe, refused, outcome):
    world.faults.fail_queries(refused, "GENERIC_ERROR", times=None)
    assert (await results(world.config(), probe))[probe].outcome == outcome


@pytest.mark.parametrize("key", ["job.feed.auto_partitioning", "input.orders.feed.auto_partitioning"])
async def test_auto_partitioning_must_work_for_one_who_has_turned_it_on(world, key):
    world.faults.fail_queries("TOPIC_AUTO_PARTITIONING", "BAD_REQUEST")
    found = await results(world.config(settings={key: True}), "feed auto-partitioning")
    assert found["feed auto-partitioning"].outcome == "failed"


async def test_notifications_that_do_not_arrive_are_a_warning(world, monkeypatch):
    monkeypatch.setattr(SessionStream, "semaphore_changed", lambda *_, **__: None)
    found = await results(world.config(), "notifications", wait_seconds=0.3)
    assert (found["notifications"].outcome, "by polling" in found["notifications"].detail) == ("warning", True)


async def test_a_write_limit_that_is_not_told_is_a_warning(world):
    world.server.options.limits.feed_bytes_per_second = 0
    assert (await results(world.config(), "feed statistics"))["feed statistics"].outcome == "warning"


async def test_a_read_that_does_not_stop_early_is_a_warning(world, monkeypatch):
    # A LIMIT stops no read that is sorted by something else than its index.
    rewrite_queries(monkeypatch, r"ORDER BY (?=[^;]*\nLIMIT (1|\$limit);)", "ORDER BY Length('' || 'a') > 0, ")
    found = await results(world.config(), "groups: seek", "windows", "clock")
    for name in ("groups: seek", "windows", "clock"):
        assert (found[name].outcome, "does not stop at its" in found[name].detail) == ("warning", True), name


async def test_the_marker_passes_on_a_server_whose_shards_lag(world):
    world.faults.lag_clock(None, 5)
    assert (await results(world.config(), "marker"))["marker"].outcome == "passed"
