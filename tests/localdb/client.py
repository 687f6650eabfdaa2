"""Queries through the SDK, with no retries and with errors as statuses."""

import contextlib
import json

import pytest
import ydb

from materializer.localdb import Status, protos
from tests.given_server import open_server
from tests.world import REAL_URL

NO_RETRIES = ydb.RetrySettings(max_retries=0)


@contextlib.contextmanager
def refused(status, fragment=""):
    if REAL_URL and status == "UNSUPPORTED":
        pytest.skip("YDB has what the local server lacks")
    with pytest.raises(ydb.Error) as caught:
        yield
    assert Status(caught.value.status).name == status, caught.value
    assert fragment in str(caught.value)


def tuples(result):
    return [tuple(row[column.name] for column in result.columns) for row in result.rows]


async def drain(transaction, text, *, commit=False):
    return [row async for part in await transaction.execute(text, commit_tx=commit) for row in tuples(part)]


class Client:
    """A server, with an SDK driver and a session pool that are connected to it."""

    def __init__(self, server, driver, pool):
        self.server = server
        self.driver = driver
        self.pool = pool

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, **options):
        async with (
            open_server(options, defaults={"cdc_delay": 0}) as server,
            ydb.aio.Driver(
                endpoint=server.endpoint, database="/local", credentials=ydb.AnonymousCredentials()
            ) as driver,
        ):
            await driver.wait(30)
            async with ydb.aio.QuerySessionPool(driver) as pool:
                yield cls(server, driver, pool)

    @classmethod
    @contextlib.asynccontextmanager
    async def log_in(cls, server, user):
        credentials = ydb.AccessTokenCredentials(server.state.access.login(user, server.options.users[user]))
        async with ydb.aio.Driver(endpoint=server.endpoint, database="/local", credentials=credentials) as driver:
            await driver.wait(30)
            async with ydb.aio.QuerySessionPool(driver) as pool:
                yield cls(server, driver, pool)

    async def run(self, text, **parameters):
        parameters = {f"${name}": value for name, value in parameters.items()}
        return await self.pool.execute_with_retries(text, parameters, retry_settings=NO_RETRIES)

    async def ordered(self, text, **parameters):
        return tuples((await self.run(text, **parameters))[-1])

    async def rows(self, text, **parameters):
        return sorted(await self.ordered(text, **parameters), key=repr)

    @contextlib.asynccontextmanager
    async def transaction(self, mode=None):
        async with self.pool.checkout() as session:
            yield session.transaction(mode or ydb.QuerySerializableReadWrite())

    async def table_call(self, method, **members):
        """A raw call, for what the SDK's own wrappers leave out. Returns the operation."""
        request = getattr(protos.table_pb, f"{method}Request")(**members)
        operation = (await self.driver(request, ydb._apis.TableService.Stub, method)).operation
        ydb.issues._process_response(operation)
        return operation

    async def describe(self, path, **options):
        operation = await self.table_call("DescribeTable", path=f"/local/{path}", **options)
        return protos.table_pb.DescribeTableResult.FromString(operation.result.value)

    def records(self, feed):
        """All that a feed holds, partition by partition."""
        partitions = self.server.state.broker.get(feed).partitions
        return [json.loads(one.record(offset)) for one in partitions for offset in range(one.start, one.written_end)]
