"""What the coordinator does next, as a pure function of the tables. It remembers nothing, so any process can go on."""

import collections
import math
from collections.abc import Collection, Container, Iterable, Sequence

import attrs

from materializer.cluster import settings
from materializer.cluster.state import COORDINATOR, Command, CommandKind, CommandStatus, JobRow, ScanRow, Snapshot
from materializer.errors import ConfigError

KEPT_COMMANDS = 500
KEPT_SECONDS = 3600
_AVOIDED_SECONDS = 300
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30


@attrs.frozen
class Rules:
    """The limits on one plan.

    No job is started with fewer than `least_runners`. A command that is pending for over `command_seconds` has failed.
    `defined` are the jobs that the definitions have, if that is known. No other would start again after a move.
    """

    least_runners: int = 0
    may_move: bool = True
    command_seconds: float = 60
    defined: Container[str] | None = None


@attrs.frozen
class Plan:
    """The changes that one round of the coordinator makes to the tables.

    `gone` runners lose their rows and pending commands. `reopened` scans wait for a command again, and `overdue`
    commands fail. Finished commands below `trim_below` are deleted. A failed one is due again in `retry_in` seconds.
    """

    gone: tuple[str, ...] = ()
    reopened: tuple[ScanRow, ...] = ()
    overdue: tuple[Command, ...] = ()
    commands: tuple[Command, ...] = ()
    trim_below: int | None = None
    retry_in: float = attrs.field(default=math.inf, eq=False)


def live_runners(snapshot: Snapshot, present: Collection[str], timeout: float, judge: str | None = None) -> set[str]:
    """The runners that count as alive. `present` are those that hold their locks.

    A `judge` whose own heartbeat is late blames nobody for the same.
    """
    is_judge_late = any(each.id == judge and each.age > timeout for each in snapshot.runners)
    return {
        each.id
        for each in snapshot.runners
        if (each.id in present or not each.is_ours) and (is_judge_late or each.age <= timeout)
    }


def failure_streak(attempts: Sequence[Command], text: str | None) -> list[Command]:
    """The latest unbroken run of errors. Those with other settings say nothing about these."""
    streak: list[Command] = []
    for command in attempts:
        if command.status == CommandStatus.SUCCESS or command.settings != text:
            streak = []
        elif command.status == CommandStatus.ERROR:
            streak.append(command)
    return streak


def pause_left(streak: Sequence[Command]) -> float:
    """The seconds until a command that has failed so often is tried again."""
    if not streak:
        return 0
    pause: float = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(len(streak) - 1, 16))
    return max(0, pause - streak[-1].age)


def _valid_copies(job: str, text: str | None) -> int | None:
    try:
        return settings.copies(job, text)
    except ConfigError:
        return None


def plan(snapshot: Snapshot, live: Collection[str], rules: Rules) -> Plan:
    pending = [each for each in snapshot.commands if each.is_pending]
    named = {each.id for each in snapshot.runners} | {each.runner for each in snapshot.placed}
    gone = named.union(each.runner for each in pending).difference(live)
    placement = _Placement(snapshot, live, rules)
    placement.decide()
    return Plan(
        gone=tuple(sorted(gone)),
        reopened=_scans_to_reopen(snapshot, gone),
        overdue=tuple(each for each in pending if each.runner in live and each.age > rules.command_seconds),
        commands=tuple(placement.issued),
        trim_below=_trim_below(snapshot),
        retry_in=placement.retry_in,
    )


def _scans_to_reopen(snapshot: Snapshot, gone: Container[str]) -> tuple[ScanRow, ...]:
    """The accepted scans whose command has lately failed, or waits for a runner that is gone."""

    def is_lost(command: Command) -> bool:
        if command.is_pending:
            return command.runner in gone
        return command.status == CommandStatus.ERROR and command.age < KEPT_SECONDS

    lost = {(each.runner, each.number, each.kind, each.job, each.target) for each in filter(is_lost, snapshot.commands)}
    return tuple(
        scan
        for scan in snapshot.scans
        if scan.accepted and (scan.runner, scan.number, CommandKind.SCAN, scan.job, scan.view) in lost
    )


def _trim_below(snapshot: Snapshot) -> int | None:
    """The first command to keep, if any before it can go. The newest stays, since the numbering goes on from it."""
    recent = (each.number for each in snapshot.commands[-KEPT_COMMANDS:] if each.age < KEPT_SECONDS)
    first_kept = min(recent, default=snapshot.last_number)
    finished = (each for each in snapshot.commands if each.status in (CommandStatus.SUCCESS, CommandStatus.ERROR))
    return first_kept if any(each.number < first_kept for each in finished) else None


class _Placement:
    """The choice of one round's commands, which `decide` leaves in `issued`.

    A job moves by being stopped: the next round finds it without a runner, and starts it on the lightest.
    """

    def __init__(self, snapshot: Snapshot, live: Collection[str], rules: Rules) -> None:
        self.issued: list[Command] = []
        self.retry_in = math.inf
        self._snapshot = snapshot
        self._may_start = len(live) >= rules.least_runners
        self._may_move = rules.may_move and self._may_start
        self._defined = rules.defined
        self._to_run = {name: job for name, job in snapshot.all_jobs().items() if job.should_run}
        # The Java tool knows nothing of fences, parked keys or rebuilds, so jobs only ever move away from it.
        self._candidates = sorted(each.id for each in snapshot.runners if each.id in live and each.is_ours)
        self._history = collections.defaultdict[tuple[str, str, str | None], list[Command]](list)
        self._pending = collections.defaultdict[str, list[Command]](list)
        self._running = collections.defaultdict[str, dict[str, str | None]](dict)
        self._load = dict.fromkeys(sorted(live), 0)
        self._count_placed(live)
        self._count_commands(live)

    def _count_placed(self, live: Collection[str]) -> None:
        for row in self._snapshot.placed:
            if row.runner in live and row.job != COORDINATOR:
                self._running[row.job][row.runner] = row.settings
                self._load[row.runner] += 1

    def _count_commands(self, live: Collection[str]) -> None:
        for command in self._snapshot.commands:
            view = command.target if command.kind == CommandKind.SCAN else None
            self._history[command.kind, command.job, view].append(command)
        # Only with the whole history is it known which of them are retries.
        for command in self._snapshot.commands:
            if command.is_pending and command.runner in live and command.kind in (CommandKind.START, CommandKind.STOP):
                self._count_pending(command)

    def decide(self) -> None:
        for name in sorted(self._running.keys() | self._to_run.keys()):
            self._stop_surplus(name)
        if self._may_start:
            for job in self._to_run.values():
                self._start_missing(job)
        # A job that cannot start must not hold up the others.
        if self._may_move and all(self._is_retry(each) for commands in self._pending.values() for each in commands):
            self._move_one()
        for scan in self._snapshot.scans:
            if not scan.accepted and not self._pending[scan.job]:
                self._start_scan(scan)

    def _start_scan(self, scan: ScanRow) -> None:
        holders = self._running[scan.job]
        attempts = self._history[CommandKind.SCAN, scan.job, scan.view]
        if holders and self._is_due(failure_streak(attempts, scan.settings)):
            self._issue(min(holders), CommandKind.SCAN, scan.job, scan.view, scan.settings)

    def _issue(
        self, runner: str, kind: CommandKind, job: str, view: str | None = None, text: str | None = None
    ) -> None:
        command = Command(runner, self._snapshot.last_number + len(self.issued) + 1, kind, job, view, text)
        self.issued.append(command)
        if kind is not CommandKind.SCAN:
            self._count_pending(command)

    def _count_pending(self, command: Command) -> None:
        """Counts a pending start or stop in its runner's load, as if it were done."""
        again = any((each.runner, each.kind) == (command.runner, command.kind) for each in self._pending[command.job])
        self._pending[command.job].append(command)
        if not again and not self._is_retry(command):
            runs = command.runner in self._running[command.job]
            if command.kind == CommandKind.START and not runs:
                self._load[command.runner] += 1
            elif command.kind == CommandKind.STOP and runs:
                self._load[command.runner] -= 1

    def _starts(self, job: str) -> list[Command]:
        return self._history[CommandKind.START, job, None]

    def _is_retry(self, command: Command) -> bool:
        return command.kind == CommandKind.START and bool(failure_streak(self._starts(command.job), command.settings))

    def _is_due(self, streak: Sequence[Command]) -> bool:
        """Whether the pause after these failures is over. If not, the next round is set for its end."""
        if left := pause_left(streak):
            self.retry_in = min(self.retry_in, left)
        return not left

    def _failed_starts(self, job: JobRow) -> dict[str, int]:
        """The runners on which it has lately failed to start, each with that command's number."""
        latest = {each.runner: each for each in self._starts(job.name) if not each.is_pending}
        return {
            runner: each.number
            for runner, each in latest.items()
            if each.status == CommandStatus.ERROR and each.settings == job.settings and each.age < _AVOIDED_SECONDS
        }

    def _heaviest_first(self, runners: Iterable[str]) -> list[str]:
        return sorted(runners, key=lambda runner: (-self._load[runner], runner))

    def _stop_surplus(self, name: str) -> None:
        stopping = {each.runner for each in self._pending[name] if each.kind == CommandKind.STOP}
        holders = {runner: text for runner, text in self._running[name].items() if runner not in stopping}
        count = _valid_copies(name, self._to_run[name].settings) if name in self._to_run else 0
        if count is None:
            return  # Settings that were spoilt while it runs are for its next start to refuse.
        # A copy that works alone and one that shares cannot run side by side.
        fitting = [runner for runner, text in holders.items() if ((_valid_copies(name, text) or 1) > 1) == (count > 1)]
        kept = self._heaviest_first(fitting)[::-1][:count]
        for runner in sorted(holders.keys() - kept):
            if self._is_due(failure_streak(self._history[CommandKind.STOP, name, None], None)):
                self._issue(runner, CommandKind.STOP, name)

    def _start_missing(self, job: JobRow) -> None:
        if any(each.kind == CommandKind.STOP for each in self._pending[job.name]):
            return
        holders = {*self._running[job.name], *(each.runner for each in self._pending[job.name])}
        missing = (_valid_copies(job.name, job.settings) or 1) - len(holders)
        if missing > 0 and self._is_due(failure_streak(self._starts(job.name), job.settings)):
            failed = self._failed_starts(job)
            free = [runner for runner in self._candidates if runner not in holders]
            for runner in sorted(free, key=lambda runner: (failed.get(runner, 0), self._load[runner]))[:missing]:
                self._issue(runner, CommandKind.START, job.name, text=job.settings)

    def _move_one(self) -> None:
        for source in self._heaviest_first(self._load):
            lighter = {runner for runner in self._candidates if self._load[runner] + 2 <= self._load[source]}
            if not lighter:
                continue
            for job in self._to_run.values():
                holders = self._running[job.name]
                if (
                    source in holders
                    and self._would_start(job)
                    and lighter.difference(holders, self._failed_starts(job))
                ):
                    self._issue(source, CommandKind.STOP, job.name)
                    return

    def _would_start(self, job: JobRow) -> bool:
        if self._defined is not None and job.name not in self._defined:
            return False
        return settings.are_valid(job.name, job.settings) and not failure_streak(self._starts(job.name), job.settings)
