"""Bare gRPC clients for the topic and coordination services, which add no behaviour of their own."""

import asyncio
import contextlib

import grpc
from google.protobuf import message_factory

from materializer.localdb import Status, protos
from materializer.localdb.namespace import DEFAULT_OWNER

FEED = "t/f"
NODE = "/local/locks"
EXCLUSIVE = FOREVER = 2**64 - 1


def _method(name):
    for module in protos.topic_v1, protos.coordination_v1, protos.discovery_v1, protos.auth_v1:
        for service in module.DESCRIPTOR.services_by_name.values():
            if method := service.methods_by_name.get(name):
                request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
                return (f"/{service.full_name}/{name}", request.SerializeToString, reply.FromString), request
    raise LookupError(name)


async def call(channel, name, result=None, *, headers=(), **members):
    """Make a unary call. Return its status, or with `result` the unpacked result of its success."""
    method, request = _method(name)
    operation = (await channel.unary_unary(*method)(request(**members), metadata=headers, timeout=10)).operation
    if result is None:
        return Status(operation.status)
    assert operation.ready and operation.status == Status.SUCCESS, operation
    return result.FromString(operation.result.value)


def make_feed(server, path=FEED, *, records=0, **settings):
    """A feed with the consumer `c`, on a table that has no rows and needs no DDL."""
    columns = [{"name": "k", "type": {"type_id": "INT32"}}]
    request = protos.table_pb.CreateTableRequest(path=path.rpartition("/")[0], columns=columns, primary_key=["k"])
    server.state.catalog.create(request, DEFAULT_OWNER)
    topic = server.state.broker.create(path, **settings)
    topic.add_consumer("c")
    publish(topic, range(records))
    for partition in topic.partitions:
        partition.deliver_all()
    return topic


def publish(topic, numbers):
    for number in numbers:
        topic.publish(b"%d" % number, b"%d" % number)


async def describe_consumer(channel, consumer="c"):
    result = protos.topic_pb.DescribeConsumerResult
    return await call(channel, "DescribeConsumer", result, path=FEED, consumer=consumer, include_stats=True)


class Stream:
    """The client's end of a bidirectional call."""

    def __init__(self, channel, name, headers=()):
        method, self._request = _method(name)
        self.call = channel.stream_stream(*method)(metadata=headers)

    async def send(self, **members):
        await self.call.write(self._request(**members))

    async def receive(self):
        async with asyncio.timeout(10):
            return await self.call.read()

    async def transport_status(self):
        """Read to the end, and return how gRPC says that the stream ended."""
        with contextlib.suppress(grpc.aio.AioRpcError):
            while await self.receive():
                pass
        return await self.call.code()

    async def expect(self, kind):
        message = await self.receive()
        assert message.HasField(kind), message
        return getattr(message, kind)


class Reader(Stream):
    """A StreamRead call."""

    @classmethod
    async def connect(cls, channel, *, path=FEED, consumer="c", partitions=(), headers=(), **members):
        reader = cls(channel, "StreamRead", headers)
        settings = members.pop("topics", [{"path": path, "partition_ids": partitions}])
        await reader.send(init_request={"topics_read_settings": settings, "consumer": consumer, **members})
        return reader

    @classmethod
    async def open(cls, channel, *, credit=10**7, **members):
        reader = await cls.connect(channel, **members)
        reader.id = (await reader.expect("init_response")).session_id
        await reader.send(read_request={"bytes_size": credit})
        return reader

    async def offer(self):
        return await self.expect("start_partition_session_request")

    async def accept(self, count=1, **members):
        """Accept so many offers, and return the partition sessions' ids by partition."""
        sessions = [(await self.offer()).partition_session for _ in range(count)]
        for session in sessions:
            await self.answer(session.partition_session_id, **members)
        return {session.partition_id: session.partition_session_id for session in sessions}

    async def answer(self, session, **members):
        await self.send(start_partition_session_response={"partition_session_id": session, **members})

    async def records(self, count=1):
        """At least so many records, each as (partition session, offset, data)."""
        records = []
        while len(records) < count:
            for part in (await self.expect("read_response")).partition_data:
                for batch in part.batches:
                    records += [(part.partition_session_id, item.offset, item.data) for item in batch.message_data]
        return records

    async def offsets(self, count=1):
        return [offset for _, offset, _ in await self.records(count)]

    async def commit(self, session, *ranges):
        offsets = [{"start": start, "end": end} for start, end in ranges]
        await self.send(
            commit_offset_request={"commit_offsets": [{"partition_session_id": session, "offsets": offsets}]}
        )

    async def acknowledged(self):
        (partition,) = (await self.expect("commit_offset_response")).partitions_committed_offsets
        return partition.committed_offset

    async def status(self, session):
        """Also proves that the server had nothing else to say."""
        await self.send(partition_session_status_request={"partition_session_id": session})
        return await self.expect("partition_session_status_response")

    async def failure(self):
        while (message := await self.receive()).status == Status.SUCCESS:
            pass
        assert not await self.receive()
        return Status(message.status)


class CoordinationSession(Stream):
    """A coordination session. It answers the first ping only, so a test must end within a third of its timeout."""

    @classmethod
    async def connect(cls, channel, *, headers=(), **members):
        session = cls(channel, "Session", headers)
        await session.send(session_start={"path": NODE, "timeout_millis": 60_000, **members})
        return session

    @classmethod
    async def open(cls, channel, **members):
        session = await cls.connect(channel, **members)
        session.id = (await session.expect("session_started")).session_id
        await session.send(pong={"opaque": (await session.expect("ping")).opaque})
        return session

    async def ask(self, action, **members):
        await self.send(**{f"{action}_semaphore": {"name": "lock", **members}})
        return await self.expect(f"{action}_semaphore_result")

    async def try_lock(self, **members):
        return await self.ask("acquire", **{"count": EXCLUSIVE, "ephemeral": True, **members})

    async def queue(self, **members):
        request = {"name": "lock", "count": EXCLUSIVE, "ephemeral": True, "timeout_millis": FOREVER, **members}
        await self.send(acquire_semaphore=request)
        await self.expect("acquire_semaphore_pending")

    async def outcome(self):
        return await self.expect("acquire_semaphore_result")

    async def holders(self):
        """The sessions that own the lock, and those that wait for it."""
        found = (await self.ask("describe", include_owners=True, include_waiters=True)).semaphore_description
        return [owner.session_id for owner in found.owners], [waiter.session_id for waiter in found.waiters]

    async def failure(self):
        while (message := await self.receive()).HasField("ping"):
            pass
        assert not await self.receive()
        return Status(message.failure.status)
