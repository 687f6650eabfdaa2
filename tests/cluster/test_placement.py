"""The coordinator's decisions, against a model of runners that obey them at their own pace."""

import collections
import json

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from materializer.cluster.placement import KEPT_COMMANDS, Plan, Rules, live_runners, plan
from materializer.cluster.state import COORDINATOR, Command, JobRow, PlacedJob, RunnerRow, ScanRow, Snapshot

RUNNERS, JOBS = list("abcde"), [f"h{n}" for n in range(9)]
seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def text(copies):
    return None if copies == 1 else json.dumps({"copies": copies})


def cluster(jobs=(), commands=(), scans=(), **holdings):
    return Snapshot(
        jobs=tuple(JobRow(job) if isinstance(job, str) else job for job in jobs),
        runners=tuple(map(RunnerRow, holdings)),
        placed=tuple(PlacedJob(runner, job) for runner, held in holdings.items() for job in held),
        commands=tuple(commands),
        scans=tuple(scans),
    )


def decided(snapshot, **rules):
    return plan(snapshot, {each.id for each in snapshot.runners}, Rules(**rules))


def orders(snapshot, **rules):
    return [(each.kind, each.job, each.runner) for each in decided(snapshot, **rules).commands]


def step(snapshot, live, obeys=lambda command: True, fails=lambda command: False):
    """One round of the coordinator, then ten seconds in which some commands are carried out."""
    decision = plan(snapshot, live, Rules(command_seconds=1e9))
    placed = {(row.runner, row.job): row for row in snapshot.placed if row.runner not in decision.gone}
    commands = []
    for each in snapshot.commands + decision.commands:
        if each.is_pending and each.runner in decision.gone:
            continue
        if each.is_pending and obeys(each):
            each = attrs.evolve(each, status="ERROR" if fails(each) else "SUCCESS")
            if each.kind == "STOP":
                placed.pop((each.runner, each.job), None)
            elif each.status == "SUCCESS":
                placed.setdefault((each.runner, each.job), PlacedJob(each.runner, each.job, each.settings))
        commands.append(attrs.evolve(each, age=each.age + 10))
    runners = tuple(each for each in snapshot.runners if each.id not in decision.gone)
    return decision, attrs.evolve(snapshot, runners=runners, placed=tuple(placed.values()), commands=tuple(commands))


def settled(snapshot, live):
    for _ in range(150):
        decision, snapshot = step(snapshot, live)
        if not decision.commands and not step(snapshot, live)[0].commands:
            return snapshot
    raise AssertionError(f"it never settles: {snapshot}")


def load_gap(snapshot, live):
    load = collections.Counter(row.runner for row in snapshot.placed if row.job != COORDINATOR)
    return max(load[runner] for runner in live) - min(load[runner] for runner in live)


runner_ids, job_names, copy_counts = st.sampled_from(RUNNERS), st.sampled_from(JOBS), st.sampled_from([1, 1, 1, 2, 3])


@st.composite
def histories(draw):
    """Any tables at all: jobs that run twice, rows of unknown runners, commands in flight."""
    live = draw(st.sets(runner_ids, min_size=1))
    jobs = draw(st.dictionaries(job_names, st.tuples(copy_counts.map(text), st.sampled_from([True, True, False]))))
    placed = draw(st.dictionaries(st.tuples(runner_ids, job_names), copy_counts.map(text)))
    pending = draw(st.lists(st.tuples(runner_ids, st.sampled_from(["START", "STOP"]), job_names), max_size=4))
    return live, Snapshot(
        jobs=tuple(JobRow(name, *rest) for name, rest in jobs.items()),
        runners=tuple(map(RunnerRow, sorted(live | draw(st.sets(runner_ids))))),
        placed=(PlacedJob(min(live), COORDINATOR), *(PlacedJob(*key, value) for key, value in placed.items())),
        commands=tuple(Command(runner, n, kind, job) for n, (runner, kind, job) in enumerate(pending, 1)),
    )


@seeded
@given(histories(), st.randoms(use_true_random=False))
def test_every_wanted_job_ends_on_live_runners_in_balance_and_then_nothing_is_ordered(history, random):
    live, snapshot = history
    for _ in range(4):
        _, snapshot = step(snapshot, live, obeys=lambda command: random.random() < 0.5)
    snapshot = settled(snapshot, live)
    copies = {job.name: json.loads(job.settings or "{}").get("copies", 1) for job in snapshot.jobs if job.should_run}
    found = collections.Counter(row.job for row in snapshot.placed if row.job != COORDINATOR)
    assert found == {name: min(count, len(live)) for name, count in copies.items()}
    assert {row.runner for row in snapshot.placed} <= live == {each.id for each in snapshot.runners}
    assert load_gap(snapshot, live) <= 1
    assert attrs.evolve(plan(snapshot, live, Rules()), trim_below=None) == Plan()
    assert len({each.number for each in snapshot.commands}) == len(snapshot.commands)


@seeded
@given(histories())
def test_a_pending_command_is_never_repeated(history):
    live, snapshot = history
    first, snapshot = step(snapshot, live, obeys=lambda command: False)
    again = plan(snapshot, live, Rules()).commands
    assert not {(c.kind, c.job, c.runner) for c in again} & {(c.kind, c.job, c.runner) for c in first.commands}


@seeded
@given(st.integers(1, 4), st.integers(0, 9))
def test_a_new_runner_takes_its_share_one_job_at_a_time_and_no_more_is_moved(runners, jobs):
    live = {*RUNNERS[:runners]}
    snapshot = settled(cluster(JOBS[:jobs], **dict.fromkeys(live, ())), live)
    live, before = live | {"new"}, snapshot.last_number
    snapshot = attrs.evolve(snapshot, runners=(*snapshot.runners, RunnerRow("new")))
    for _ in range(20):
        _, snapshot = step(snapshot, live)
        assert len(snapshot.placed) >= jobs - 1
    assert load_gap(snapshot, live) <= 1
    assert snapshot.last_number - before == 2 * (jobs // len(live))


@seeded
@given(st.integers(1, 4), st.integers(1, 8))
def test_a_job_that_never_starts_is_tried_everywhere_ever_more_rarely_and_moves_no_other(runners, jobs):
    live = {*RUNNERS[:runners]}
    snapshot = settled(cluster(JOBS[:jobs], **dict.fromkeys(live, ())), live)
    snapshot, before, tries = attrs.evolve(snapshot, jobs=(*snapshot.jobs, JobRow("bad"))), snapshot.placed, []
    for _ in range(40):
        decision, snapshot = step(snapshot, live, fails=lambda command: command.job == "bad")
        tries.append([(each.job, each.runner) for each in decision.commands])
        assert snapshot.placed == before
    assert {order for orders in tries for order in orders} == {("bad", runner) for runner in live}
    assert all(tries[:4]) and sum(map(len, tries[-12:])) == 4


def test_a_job_does_not_bounce_off_a_runner_that_cannot_run_it():
    snapshot, live = cluster(["h0", "h1"], a=["h0", "h1"], b=[]), {"a", "b"}
    for _ in range(20):
        _, snapshot = step(snapshot, live, fails=lambda command: command.runner == "b")
    assert [each.job for each in snapshot.commands if each.kind == "STOP"] == ["h0", "h1"]
    assert {row.runner for row in snapshot.placed} == {"a"} and len(snapshot.placed) == 2


def test_mended_settings_are_tried_at_once():
    failed = [Command("a", n, "START", "h", settings="[]", status="ERROR") for n in range(1, 9)]
    waiting = decided(cluster([JobRow("h", "[]")], failed, a=[]))
    assert (waiting.commands, waiting.retry_in) == ((), 30)
    assert orders(cluster(["h"], failed, a=[])) == [("START", "h", "a")]


def test_a_running_job_whose_settings_were_spoilt_is_left_where_it_is():
    jobs = [JobRow("h0", "[]"), JobRow("h1", '{"applyThreads": 0}')]
    assert orders(cluster(jobs, a=["h0", "h1"], b=[])) == []


def test_too_few_runners_hold_back_starts_but_not_stops():
    snapshot = cluster(["new", "h0", "h1", JobRow("off", should_run=False)], a=["h0", "h1", "off", "deleted"], b=[])
    assert orders(snapshot, least_runners=3) == [("STOP", "deleted", "a"), ("STOP", "off", "a")]


def test_the_start_up_delay_holds_back_moves_only():
    assert orders(cluster(JOBS[:3], a=JOBS[:3], b=[]), may_move=False) == []
    assert orders(cluster(JOBS[:4], a=JOBS[:3], b=[]), may_move=False) == [("START", "h3", "b")]


def test_a_pending_start_counts_as_load_and_a_stuck_one_times_out():
    stuck = Command("a", 1, "START", "h0", status="TAKEN", age=61)
    snapshot = cluster(["h0", "h1"], [stuck], a=[], b=[])
    assert (orders(snapshot), decided(snapshot).overdue) == ([("START", "h1", "b")], (stuck,))


def test_a_lone_copy_stops_before_shared_ones_start():
    jobs = [JobRow("h", text(2))]
    assert orders(cluster(jobs, a=["h"], b=[])) == [("STOP", "h", "a")]
    assert orders(cluster(jobs, a=[], b=[])) == [("START", "h", "a"), ("START", "h", "b")]


def test_jobs_move_from_the_java_tool_and_never_to_it():
    def mixed(jobs, **holdings):
        return attrs.evolve(cluster(jobs, **holdings), runners=(RunnerRow("java", "host:x,pid:1"), RunnerRow("ours")))

    assert orders(mixed(JOBS[:2], java=JOBS[:2], ours=[])) == [("STOP", "h0", "java")]
    assert orders(mixed(JOBS[:3], java=[], ours=JOBS[:2])) == [("START", "h2", "ours")]


@pytest.mark.parametrize(("own_age", "live"), [(0, {"me", "java"}), (40, {"me", "java", "silent", "old java"})])
def test_who_is_alive(own_age, live):
    ours = [RunnerRow("me", age=own_age), RunnerRow("lockless"), RunnerRow("silent", age=40)]
    snapshot = Snapshot(runners=(*ours, RunnerRow("java", "host:x"), RunnerRow("old java", "host:x", 40)))
    assert live_runners(snapshot, {"me", "silent"}, 30, judge="me") == live


@pytest.mark.parametrize(
    ("jobs", "started"),
    [
        (["h"], ["h", "ydbmv$dictionary"]),
        (["h", "YDBMV$Dictionary", "ydbmv$coordinator"], ["YDBMV$Dictionary", "h"]),
        (["h", JobRow("ydbmv$dictionary", should_run=False)], ["h"]),
        (["other", JobRow("h", should_run=False)], ["other"]),
    ],
)
def test_the_dictionary_job_is_implied_unless_it_has_a_row(jobs, started):
    snapshot = attrs.evolve(cluster(jobs, a=[]), batch_readers=frozenset({"h"}))
    assert [job for _, job, _ in orders(snapshot)] == started


@pytest.mark.parametrize(
    ("runner", "status", "age", "again"),
    [("dead", "TAKEN", 0, True), ("a", "ERROR", 0, True), ("a", "ERROR", 1e6, False), ("dead", "SUCCESS", 0, False)],
)
def test_a_scan_that_never_began_is_asked_for_again(runner, status, age, again):
    scan = ScanRow("h", "v", None, True, runner, 1)
    snapshot = cluster(["h"], [Command(runner, 1, "SCAN", "h", "v", status=status, age=age)], [scan], a=["h"])
    assert decided(snapshot).reopened == (scan,) * again


def test_a_scan_is_not_repeated_because_another_command_has_its_number():
    scan, other = ScanRow("h", "v", None, True, "a", 1), Command("a", 1, "START", "bad", status="ERROR")
    assert decided(cluster(["h"], [other], [scan], a=["h"])).reopened == ()


def test_a_job_that_the_definitions_no_longer_have_is_not_moved():
    assert orders(cluster(JOBS[:2], a=JOBS[:2], b=[]), defined={"h1"}) == [("STOP", "h1", "a")]


def test_a_scan_waits_for_its_job():
    assert orders(cluster(["h"], scans=[ScanRow("h", "v")], a=[])) == [("START", "h", "a")]
    assert orders(cluster(["h"], scans=[ScanRow("h", "v")], a=["h"])) == [("SCAN", "h", "a")]


@pytest.mark.parametrize(
    ("ages", "below"),
    [([0, 0], None), ([9e3, 0, 0], 1), ([9e3, 9e3], 1), ([9e3], None), ([0] * (KEPT_COMMANDS + 1), 1)],
)
def test_old_commands_are_trimmed_but_never_the_last(ages, below):
    commands = [Command("a", n, "STOP", "h", status="SUCCESS", age=age) for n, age in enumerate(ages)]
    assert decided(cluster([], commands, a=[])).trim_below == below
