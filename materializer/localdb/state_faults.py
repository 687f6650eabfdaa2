"""Faults that tests inject into tables, feeds, read sessions, coordination sessions and logins."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from materializer.localdb.access import Access
from materializer.localdb.coordination.coordinator import Coordinator
from materializer.localdb.coordination.stream import SessionStream
from materializer.localdb.duplex import Duplex
from materializer.localdb.faults import CallFaults, Fault
from materializer.localdb.shard_clocks import Lag, VisibilityDelay
from materializer.localdb.status import Status, YdbError
from materializer.localdb.tables.catalog import Catalog
from materializer.localdb.topics.partition import Partition
from materializer.localdb.topics.reading import ReadSession, read_sessions
from materializer.localdb.topics.topic import Topic


class Faults(CallFaults):
    """All the faults of a server. Each method returns a `Fault`, whose `hits` tell what it struck.

    A feed is named by its path, `table/feed`. Where the path is optional, leaving it out means every feed or node.
    """

    def __init__(self, seed: int, catalog: Catalog, coordinator: Coordinator, access: Access) -> None:
        super().__init__(seed)
        self._catalog = catalog
        self._broker = catalog.broker
        self._coordinator = coordinator
        self._access = access

    def lag_clock(self, table: str | None, seconds: float) -> Fault:
        """Keep the time of a table, or with None of every table, behind until lifted. Hits are the writes it stamps.

        Those are single-shard writes that read nothing. Barriers fall behind as well. A table's time never goes back,
        and any other write, or a read in a transaction that is left open, brings it up to the present.
        """
        if not 0 <= seconds < math.inf:
            raise ValueError("A clock's lag must be a finite number of seconds, and not negative")
        table_id = None if table is None else self._catalog.get(table).entry.id
        lags = self._catalog.transactions.shard_clocks.lags
        fault = self._lasting(lambda: lags.remove(lag))
        lag = Lag(table_id, round(seconds * 1000), fault.record_hits)
        lags.append(lag)
        return fault

    def delay_visibility(self, table: str) -> Fault:
        """Let a table's single-shard writes reach its feeds, but neither be answered nor read until lifted.

        Its barriers and its other writes wait behind the first of them. Hits are single-shard writes.
        """
        table_id = self._catalog.get(table).entry.id
        delays = self._catalog.transactions.shard_clocks.delays

        def reveal() -> None:
            delays.remove(delay)
            delay.lifted.set()

        fault = self._lasting(reveal)
        delay = VisibilityDelay(table_id, fault.record_hits)
        delays.append(delay)
        return fault

    def hold_index_builds(self) -> Fault:
        """Let ADD INDEX time out while its build goes on until lifted. Hits are builds.

        Meanwhile the index is described as building and cannot be read, and its table's schema is locked.
        """
        holds = self._catalog.index_holds

        def finish() -> None:
            holds.remove(fault.record_hits)
            if not holds:
                self._catalog.finish_index_builds()

        fault = self._lasting(finish)
        holds.append(fault.record_hits)
        return fault

    def drop_topic_streams(self, feed: str | None = None, *, status: int | str = Status.UNAVAILABLE) -> Fault:
        """End the open read streams with a status. Hits are streams."""
        return _drop(self._read_sessions(feed), status)

    def silence_topic_streams(self, feed: str | None = None) -> Fault:
        """Stall the open read streams both ways until lifted. They keep their partitions, and new streams work."""
        return self._silence(self._read_sessions(feed))

    def revoke_partitions(self, feed: str | None = None, *, graceful: bool = False) -> Fault:
        """Take every partition from its consumer's reader and offer it anew. Hits are partitions."""
        topics = self._topics(feed)
        revoked = 0
        for session in self._read_sessions(feed):
            for cursor in list(session.cursors.values()):
                if session.consumer and cursor.topic in topics:
                    session.revoke(cursor, graceful=graceful)
                    revoked += 1
        for topic in topics:
            topic.announce_change()
        return _one_off(revoked)

    def hold_feed(self, feed: str | None = None, *, partition: int | None = None) -> Fault:
        """Keep back records and barriers that have not arrived yet, until lifted. Hits are later changes."""
        topics = self._topics(feed)

        def release() -> None:
            for topic in topics:
                for held in topic.partitions:
                    held.release(fault.record_hits)

        fault = self._lasting(release)
        for topic in topics:
            chosen = topic.partitions if partition is None else [_partition(topic, partition)]
            for held in chosen:
                held.hold(fault.record_hits)
        return fault

    def expire_feed(self, feed: str | None = None, *, even_important: bool = False) -> Fault:
        """Let retention run out for all records so far, late and held ones too. Hits are records.

        As in YDB, what an important consumer has not committed stays, unless `even_important`.
        """
        dropped = 0
        for topic in self._topics(feed):
            for partition in topic.partitions:
                partition.deliver_all()
            dropped += topic.expire(math.inf, protect=not even_important)
            topic.announce_change()
        return _one_off(dropped)

    def append_raw(self, feed: str, data: bytes, *, partition: int = 0) -> Fault:
        """Add any bytes to a feed as one record."""
        _active_partition(self._broker.get(feed), partition).append(data)
        return _one_off(1)

    def split_partition(self, feed: str, partition: int = 0) -> Fault:
        """Close a partition and give its keys to two new ones, as auto-partitioning does."""
        topic = self._broker.get(feed)
        topic.split(_active_partition(topic, partition))
        return _one_off(1)

    def drop_coordination_streams(self, *, status: int | str = Status.UNAVAILABLE) -> Fault:
        """End the open session streams. Their sessions can be resumed until they time out."""
        return _drop(self._session_streams(), status)

    def silence_coordination_streams(self) -> Fault:
        """Stall the open session streams until lifted, so that their sessions expire with no word to the client."""
        return self._silence(self._session_streams())

    def expire_coordination_sessions(self, *, holding: str | None = None) -> Fault:
        """End all sessions now, or those that own the named semaphore. Hits are sessions."""
        expired = 0
        for node in self._coordinator.nodes:
            if holding is None:
                expiring = list(node.state.sessions)
            elif holding in node.state.semaphores:
                expiring = list(node.state.semaphores[holding].owners)
            else:
                continue
            # Close all first, or an expiring waiter could be told that it has got the semaphore.
            for session_id in expiring:
                if client := node.clients.get(session_id):
                    client.close(YdbError(Status.SESSION_EXPIRED, "Session has expired"))
            for session_id in expiring:
                node.end_session(session_id)
            expired += len(expiring)
        return _one_off(expired)

    def expire_tokens(self) -> Fault:
        """Refuse every token issued so far."""
        self._access.void_tokens()
        return _one_off(1)

    def change_password(self, user: str, password: str) -> Fault:
        """Give a user another password. The tokens issued so far stay good."""
        self._access.change_password(user, password)
        return _one_off(1)

    def _topics(self, feed: str | None) -> list[Topic]:
        return self._broker.topics if feed is None else [self._broker.get(feed)]

    def _read_sessions(self, feed: str | None) -> list[ReadSession]:
        return list(dict.fromkeys(session for topic in self._topics(feed) for session in read_sessions(topic)))

    def _session_streams(self) -> list[SessionStream]:
        clients = (client for node in self._coordinator.nodes for client in node.clients.values())
        return [client for client in clients if isinstance(client, SessionStream)]

    def _silence(self, streams: Sequence[Duplex[Any, Any]]) -> Fault:
        def unsilence() -> None:
            for stream in streams:
                stream.unsilence()

        for stream in streams:
            stream.silence()
        fault = self._lasting(unsilence)
        fault.record_hits(len(streams))
        return fault

    def _lasting(self, on_lift: Callable[[], None]) -> Fault:
        fault = Fault(on_lift)
        self._in_force.append(fault)
        return fault


def _one_off(hits: int) -> Fault:
    fault = Fault()
    fault.record_hits(hits)
    fault.lift()
    return fault


def _drop(streams: Sequence[Duplex[Any, Any]], status: int | str) -> Fault:
    for stream in streams:
        stream.close(YdbError(Status.of(status), "Injected fault: the stream was dropped"))
    return _one_off(len(streams))


def _partition(topic: Topic, partition_id: int) -> Partition:
    if not 0 <= partition_id < len(topic.partitions):
        raise ValueError(f"{topic.path} has no partition {partition_id}")
    return topic.partitions[partition_id]


def _active_partition(topic: Topic, partition_id: int) -> Partition:
    partition = _partition(topic, partition_id)
    if not partition.active:
        raise ValueError(f"Partition {partition_id} of {topic.path} was split and takes no more records")
    return partition
