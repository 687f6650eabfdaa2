"""The changes to a view's stored scans."""

import math

from materializer.store.scans import Scans

RUNNING = Scans().asking("first").beginning(total=100, now=1000)


def test_a_request_never_merges_into_a_scan_that_has_begun():
    scans = RUNNING.asking("second").asking("third")
    assert [(scan.number, scan.reason) for scan in scans.waiting] == [(1, "first"), (2, "second")]


def test_merged_requests_do_all_that_either_asked():
    merged = Scans().asking("later", lazy=True, extra_rows=False).asking("now", needed=False, rate=5).pending
    assert (merged.reason, merged.lazy, merged.needed, merged.leftovers, merged.rate) == ("now", False, True, True, 5)


def test_stopping_drops_only_what_was_asked_for_and_starting_goes_on():
    stopped = RUNNING.starting(None, join=False).stopping()
    assert (stopped.running, stopped.pending, stopped.stopped) == (RUNNING.running, None, True)
    assert stopped.seconds_until_due(60, 0, now=0) == math.inf
    again = stopped.starting(7, join=False)
    assert ([(scan.number, scan.rate) for scan in again.waiting], again.stopped) == ([(1, 7)], False)


def test_a_lazy_scan_waits_for_its_period_unless_it_is_awaited():
    scans = RUNNING.finishing(1).asking("later", lazy=True)
    assert scans.seconds_until_due(60, awaited=1, now=1045) == 15
    assert scans.seconds_until_due(60, awaited=1, now=0) == 60, "a clock that went back costs one period at most"
    assert scans.seconds_until_due(60, awaited=2, now=1045) == 0


def test_a_place_is_not_stored_in_another_scan():
    assert RUNNING.changing(2, done=5) == RUNNING
    assert RUNNING.changing(1, done=5).running.done == 5
