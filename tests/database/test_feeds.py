"""Read sessions: delivery, commits, losses to retention, splits and dead streams."""

import asyncio
import contextlib
import gzip
import random

import pytest

from materializer.database import DatabaseError, TransientError, sdk
from materializer.database.batches import MAX_MESSAGES, Cursor, compressed_chunks, decompress
from materializer.localdb.topics.reading import ReadSession, read_sessions
from materializer.tuning import DatabaseTuning
from tests.database.support import make_feed, numbers, take
from tests.localdb.wire import publish
from tests.world import until


def committed(topic, partition=0):
    return topic.committed("c", topic.partitions[partition])


async def one_by_one(session, topic, values):
    batches = []
    for value in values:
        publish(topic, [value])
        batches += await take(session, 1)
    return batches


async def test_every_record_arrives_once_in_batches_that_join_up(server, db):
    topic = make_feed(server, partitions=3, records=5000)
    async with db.read_feed("t", "f", "c") as session:
        batches = await take(session, 5000)
        assert session.partitions == {0, 1, 2}
        random.Random(1).shuffle(shuffled := list(batches))
        for batch in shuffled:
            batch.done()
        assert [session.done_offset(p.id) for p in topic.partitions] == [p.end for p in topic.partitions]
    assert numbers(batches) == list(range(5000))
    assert all(len(batch.messages) == batch.end - batch.start <= MAX_MESSAGES and not batch.lost for batch in batches)
    assert sum(committed(topic, partition) for partition in range(3)) == 5000


async def test_nothing_is_committed_beyond_a_batch_that_is_not_done(server, db):
    topic = make_feed(server)
    async with db.read_feed("t", "f", "c") as session:
        first, second, third = await one_by_one(session, topic, range(3))
        third.done()
        first.done()
        first.done()
        await until(lambda: committed(topic) == 1)
        assert session.done_offset(0) == 1
        second.done()
        await until(lambda: committed(topic) == 3)


@pytest.mark.parametrize("tuning", [DatabaseTuning(feed_flush_seconds=3600)])
async def test_closing_with_a_hole_does_not_wait_and_the_next_session_starts_at_it(server, db):
    topic = make_feed(server)
    async with asyncio.timeout(10), db.read_feed("t", "f", "c") as session:
        first, second, third = await one_by_one(session, topic, range(3))
        first.done()
        third.done()
    second.done()
    async with db.read_feed("t", "f", "c") as session:
        assert numbers(await take(session, 2)) == [1, 2]


async def test_giving_up_a_wait_for_a_batch_loses_nothing(server, db):
    topic = make_feed(server)
    async with db.read_feed("t", "f", "c") as session:
        for number in range(10):
            waiter = asyncio.ensure_future(anext(session))
            for _ in range(number):
                await asyncio.sleep(0)
            waiter.cancel()
            [batch] = await one_by_one(session, topic, [number])
            batch.done()
            assert numbers([batch]) == [number]
    assert committed(topic) == 10


async def test_a_slow_reader_is_sent_no_more_than_its_credit_and_is_not_taken_for_dead(server, db, monkeypatch):
    probes, report = [], ReadSession._report_status
    monkeypatch.setattr(ReadSession, "_report_status", lambda *given: probes.append(report(*given)))
    topic = make_feed(server, records=3000)
    async with db.read_feed("t", "f", "c", credit=4000, probe_seconds=0.1) as session:
        await until(lambda: len(probes) >= 4)
        [cursor] = read_sessions(topic)[0].cursors.values()
        assert 0 < cursor.position < 500
        assert numbers(await take(session, 3000)) == list(range(3000))


async def test_a_record_larger_than_the_credit_gets_through(server, db):
    make_feed(server)
    for _ in range(2):
        server.faults.append_raw("t/f", b"x" * 5_000_000)
    async with db.read_feed("t", "f", "c", credit=1000) as session:
        assert [len(message) for batch in await take(session, 2) for message in batch.messages] == [5_000_000] * 2


async def test_records_lost_before_the_session_are_reported_and_committed_over(server, db):
    topic = make_feed(server, records=100)
    server.faults.expire_feed()
    publish(topic, [100])
    async with db.read_feed("t", "f", "c") as session:
        [batch] = await take(session, 1)
        assert (batch.lost, batch.start, batch.end, batch.messages) == (True, 0, 101, [b"100"])
        batch.done()
    assert committed(topic) == 101


async def test_records_lost_in_mid_stream_are_reported_once(server, db):
    topic = make_feed(server, records=1)
    async with db.read_feed("t", "f", "c") as session:
        batches = await take(session, 1)
        with server.faults.hold_feed():
            publish(topic, range(1, 5))
            server.faults.expire_feed()
        batches += await one_by_one(session, topic, [5, 6])
    assert [(batch.start, batch.end, batch.lost) for batch in batches] == [(0, 1, False), (1, 6, True), (6, 7, False)]


async def test_a_loss_that_no_record_follows_is_reported_too(server, db):
    topic = make_feed(server, records=7)
    server.faults.expire_feed()
    async with asyncio.timeout(10), db.read_feed("t", "f", "c", probe_seconds=0.2) as session:
        batch = await anext(session)
        assert (batch.lost, batch.start, batch.end, batch.messages) == (True, 0, 7, [])
        batch.done()
    assert committed(topic) == 7


async def test_a_loss_at_the_end_of_a_split_partition_is_reported(server, db):
    make_feed(server, records=7)
    server.faults.split_partition("t/f")
    server.faults.expire_feed()
    async with asyncio.timeout(3), db.read_feed("t", "f", "c") as session:
        batch = await anext(session)
    assert (batch.partition, batch.lost, batch.start, batch.end) == (0, True, 0, 7)


async def test_reading_goes_on_in_the_children_of_a_split_partition(server, db):
    topic = make_feed(server, records=10)
    async with db.read_feed("t", "f", "c") as session:
        batches = await take(session, 10)
        server.faults.split_partition("t/f")
        publish(topic, range(10, 50))
        batches += await take(session, 40)
        for batch in reversed(batches):
            batch.done()
    assert numbers(batches) == list(range(50))
    assert not any(batch.lost for batch in batches)
    partitions = (await db.describe_topic("t", "f", "c")).partitions
    assert [(item.active, item.parents) for item in partitions] == [(False, ()), (True, (0,)), (True, (0,))]
    assert all(item.committed == item.end > 0 for item in partitions)


async def test_a_reader_without_a_consumer_starts_where_it_is_told_and_commits_nothing(server, db):
    topic = make_feed(server, records=10)
    async with db.read_feed("t", "f", None, offsets={0: 6}) as session:
        batches = await take(session, 4)
        batches[0].done()
        batches += await one_by_one(session, topic, [10])
    assert numbers(batches) == [6, 7, 8, 9, 10]
    assert not any(batch.lost for batch in batches)
    assert committed(topic) == 0


async def test_a_reader_without_a_consumer_is_told_of_partitions_that_it_does_not_read(server, db):
    topic = make_feed(server, records=1)
    async with db.read_feed("t", "f", None, offsets={0: 0}) as session:
        await take(session, 1)
        server.faults.split_partition("t/f")
        publish(topic, range(1, 9))
        with pytest.raises(TransientError, match="partition 0 was split"):
            async with asyncio.timeout(3):
                await anext(session)
    async with db.read_feed("t", "f", None, offsets={0: 1, 1: 0, 2: 0}) as session:
        assert numbers(await take(session, 8)) == list(range(1, 9))


async def test_a_reader_without_a_consumer_first_gets_all_of_a_split_partition(server, db):
    make_feed(server, records=2500)
    server.faults.split_partition("t/f")
    async with db.read_feed("t", "f", None, offsets={0: 0}) as session:
        await until(lambda: session._split_parent)
        assert numbers(await take(session, 2500)) == list(range(2500))
        with pytest.raises(TransientError, match="was split"):
            await anext(session)


async def test_a_graceful_stop_waits_for_the_batches_that_were_handed_out(server, db):
    topic = make_feed(server, records=3)
    async with db.read_feed("t", "f", "c") as session:
        [batch] = await take(session, 3)
        server.faults.revoke_partitions(graceful=True)
        await until(lambda: any(cursor.stop_by for cursor in session._cursors.values()))
        batch.done()
        [following] = await one_by_one(session, topic, [3])
    assert (following.start, following.messages) == (3, [b"3"])


@pytest.mark.parametrize("graceful", [False, True])
@pytest.mark.parametrize("tuning", [DatabaseTuning(partition_stop_seconds=0.02)])
async def test_a_batch_of_a_partition_that_was_taken_away_commits_nothing(server, db, graceful):
    topic = make_feed(server, records=3)
    async with db.read_feed("t", "f", "c") as session:
        [stale] = await take(session, 3)
        server.faults.revoke_partitions(graceful=graceful)
        [again] = await take(session, 3)
        stale.done()
        assert (again.start, session.done_offset(0)) == (0, 0)
    assert committed(topic) == 0


async def test_two_readers_share_the_partitions_until_one_leaves(server, db):
    make_feed(server, partitions=4)
    async with db.read_feed("t", "f", "c") as first:
        async with db.read_feed("t", "f", "c") as second:
            await until(lambda: len(first.partitions) == len(second.partitions) == 2)
            assert first.partitions | second.partitions == {0, 1, 2, 3}
        await until(lambda: len(first.partitions) == 4)


@pytest.mark.parametrize("status", ["UNAVAILABLE", "OVERLOADED", "TIMEOUT", "SESSION_EXPIRED", "CONNECTION_LOST"])
async def test_a_dropped_stream_is_a_transient_error(server, db, status):
    make_feed(server)
    async with db.read_feed("t", "f", "c") as session:
        server.faults.drop_topic_streams(status=status)
        for _ in range(2):
            with pytest.raises(TransientError, match="`t/f`") as caught:
                await anext(session)
        assert (caught.value.status, session.partitions) == (status, set())


async def test_a_stream_that_ends_without_a_status_is_no_end_of_the_feed(server, db):
    topic = make_feed(server)
    async with db.read_feed("t", "f", "c") as session:
        read_sessions(topic)[0].close()
        with pytest.raises(TransientError):
            await anext(session)


@pytest.mark.parametrize("records", [0, 3])
async def test_a_silent_stream_is_noticed(server, db, records):
    make_feed(server, records=records)
    async with db.read_feed("t", "f", "c", probe_seconds=0.2) as session:
        await until(lambda: session.partitions)
        await take(session, records)
        server.faults.silence_topic_streams()
        with pytest.raises(TransientError, match="did not answer"):
            await take(session, 1)


async def test_a_stream_that_answers_probes_and_sends_no_records_is_noticed(server, db, monkeypatch):
    make_feed(server, records=1)
    monkeypatch.setattr(ReadSession, "produce", lambda self: None)
    async with db.read_feed("t", "f", "c", probe_seconds=0.2) as session:
        with pytest.raises(TransientError, match="does not send"):
            await take(session, 1)


async def test_a_handshake_has_a_time_limit(server, db):
    make_feed(server)
    server.faults.delay_calls("StreamRead", 3600)
    with pytest.raises(TransientError, match="Cannot read `t/f` as consumer `c`: CLIENT_TIMEOUT"):
        async with db.read_feed("t", "f", "c", timeout=0.05):
            pass


async def test_setting_an_offset_evicts_a_frozen_reader_at_its_next_read(server, db):
    topic = make_feed(server, records=5)
    async with db.read_feed("t", "f", "c") as frozen:
        await take(frozen, 5)
        with server.faults.silence_topic_streams():
            [before] = (await db.describe_topic("t", "f", "c")).partitions
            async with db.read_feed("t", "f", "c") as heir:
                await db.commit_offset("t", "f", "c", 0, 2)
                publish(topic, [5])
                assert numbers(await take(heir, 4)) == [2, 3, 4, 5]
                [after] = (await db.describe_topic("t", "f", "c")).partitions
        assert "" != before.read_session != after.read_session != ""
        with pytest.raises(TransientError):
            await anext(frozen)


@pytest.mark.parametrize(
    ("feed", "consumer", "offsets", "words"),
    [
        ("absent", "c", None, "`t/absent`"),
        ("f", "nobody", None, "consumer `nobody`"),
        ("f", None, None, "either"),
        ("f", "c", {0: 0}, "either"),
    ],
)
async def test_what_cannot_be_read_is_a_lasting_error(server, db, feed, consumer, offsets, words):
    make_feed(server)
    with pytest.raises(DatabaseError, match=words) as caught:
        async with db.read_feed("t", feed, consumer, offsets=offsets):
            pass
    assert not isinstance(caught.value, TransientError)


async def test_a_description_shows_a_loss_and_a_feed_that_was_made_anew(server, db):
    make_feed(server, records=4)
    server.faults.expire_feed()
    topic = await db.describe_topic("t", "f")
    assert (topic.consumers, topic.retention_seconds) == (("c",), 24 * 3600)
    progress = await db.describe_topic("t", "f", "c")
    assert [(item.committed, item.start, item.end) for item in progress.partitions] == [(0, 4, 4)]
    assert (progress.identity, progress.consumers) == (topic.identity, ("c",))
    with pytest.raises(DatabaseError, match="has no consumer `nobody`"):
        await db.describe_topic("t", "f", "nobody")
    server.state.broker.drop("t/f")
    assert await db.describe_topic("t", "f", "c") is None
    make_feed(server)
    assert (await db.describe_topic("t", "f")).identity != topic.identity


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("tuning", [DatabaseTuning(partition_stop_seconds=0.01)])
async def test_whatever_befalls_the_stream_only_records_that_are_done_are_committed(server, db, seed):
    dice, topic, finished = random.Random(seed), make_feed(server, partitions=2, records=600), set()

    def check_commits():
        for partition in topic.partitions:
            assert {partition.record(offset) for offset in range(committed(topic, partition.id))} <= finished

    async def work(batch):
        await asyncio.sleep(dice.uniform(0, 0.003))
        finished.update(batch.messages)
        batch.done()

    async def read():
        async with db.read_feed("t", "f", "c", credit=1500) as session:
            async for batch in session:
                check_commits()
                group.create_task(work(batch))
                if (roll := dice.random()) < 0.05:
                    server.faults.drop_topic_streams()
                elif roll < 0.15:
                    server.faults.revoke_partitions(graceful=roll < 0.1)
                elif roll < 0.2 and len(topic.partitions) < 8:
                    server.faults.split_partition("t/f", len(topic.partitions) - 1)

    async def keep_reading():
        while True:
            with contextlib.suppress(TransientError):
                await read()

    async with asyncio.TaskGroup() as group:
        reader = group.create_task(keep_reading())
        await until(lambda: all(committed(topic, item.id) == item.end for item in topic.partitions))
        reader.cancel()
    check_commits()
    assert len(finished) == 600


def test_gzip_is_unpacked_and_an_unknown_codec_is_refused():
    response = sdk.ydb_topic_pb2.StreamReadMessage.ReadResponse()
    chunks = response.partition_data.add().batches
    chunks.add(codec=2, message_data=[{"offset": 0, "data": gzip.compress(b"a")}, {"offset": 1, "data": b"damaged"}])
    chunks.add(codec=0, message_data=[{"offset": 1, "data": b"repeated"}, {"offset": 2, "data": b"b"}])
    decompress(compressed_chunks(response))
    assert [batch.messages for batch in Cursor(1, 0, 0, print).cut(chunks)] == [[b"a", b"damaged", b"b"]]
    chunks[0].codec = 4
    with pytest.raises(DatabaseError, match="codec 4"):
        decompress(compressed_chunks(response))


def test_batches_that_are_done_behind_a_held_one_take_no_more_memory():
    cursor = Cursor(1, 0, 0, lambda: None)
    for start in [*range(1, 100), *range(101, 200)]:
        cursor.mark_done(start, start + 1)
    assert (cursor.done, len(cursor._done_early)) == (0, 2)
    cursor.mark_done(0, 1)
    assert cursor.done == 100
    cursor.mark_done(100, 101)
    assert cursor.done == 200
