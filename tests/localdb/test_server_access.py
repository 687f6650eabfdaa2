"""Logins, tokens, the database's name and TLS. Sources: `rpc_login.cpp` and `grpc_request_proxy.cpp` in
`ydb/core/grpc_services` of ydb-platform/ydb."""

import asyncio
import datetime
import ipaddress

import grpc
import pytest
import ydb
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from materializer.localdb import LocalServer, Status, Tls
from materializer.localdb.protos import auth_pb, discovery_pb
from tests.localdb.wire import Reader, call, make_feed

USERS = {"ann": "secret"}


@pytest.fixture
def server_options():
    return {"users": USERS}


async def log_in(channel):
    token = (await call(channel, "Login", auth_pb.LoginResult, user="ann", password="secret")).token
    return [("x-ydb-auth-ticket", token)]


async def who_am_i(channel, headers):
    try:
        return (await call(channel, "WhoAmI", discovery_pb.WhoAmIResult, headers=headers)).user
    except grpc.aio.AioRpcError as error:
        return error.code()


@pytest.mark.parametrize(("user", "password"), [("ann", "wrong"), ("bob", "secret")])
async def test_a_bad_login_is_unauthorized(channel, user, password):
    assert await call(channel, "Login", user=user, password=password) == Status.UNAUTHORIZED


async def test_the_sdks_own_login_works(server, channel):
    config = ydb.DriverConfig(server.endpoint, "/local", credentials=ydb.AnonymousCredentials())
    token = await asyncio.to_thread(lambda: ydb.StaticCredentials(config, "ann", "secret").token)
    assert await who_am_i(channel, [("x-ydb-auth-ticket", token)]) == "ann"


async def test_four_wrong_passwords_in_a_row_lock_a_user_out(server, channel):
    ticket = await log_in(channel)
    server.faults.change_password("ann", "new")
    for wrong_logins, status in (3, Status.SUCCESS), (3, Status.SUCCESS), (4, Status.UNAUTHORIZED):
        for _ in range(wrong_logins):
            assert await call(channel, "Login", user="ann", password="secret") == Status.UNAUTHORIZED
        assert await call(channel, "Login", user="ann", password="new") == status
    assert await who_am_i(channel, ticket) == "ann"
    with pytest.raises(ValueError, match="no user 'bob'"):
        server.faults.change_password("bob", "new")


async def test_a_call_needs_a_good_token_and_the_right_database(server, channel):
    ticket = await log_in(channel)
    assert await who_am_i(channel, [*ticket, ("x-ydb-database", "/local")]) == "ann"
    for headers in [], [("x-ydb-auth-ticket", "made:up")], [*ticket, ("x-ydb-database", "/other")]:
        assert await who_am_i(channel, headers) == grpc.StatusCode.UNAUTHENTICATED
    assert await call(channel, "ListEndpoints", headers=ticket, database="/other") == Status.NOT_FOUND
    server.faults.expire_tokens()
    assert await who_am_i(channel, ticket) == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("server_options", [{"users": USERS, "token_seconds": 0.05}])
async def test_a_token_expires(channel):
    ticket = await log_in(channel)
    while (answer := await who_am_i(channel, ticket)) == "ann":
        pass
    assert answer == grpc.StatusCode.UNAUTHENTICATED


async def test_a_bad_token_update_ends_a_read_stream(server, channel):
    make_feed(server, partitions=1)
    reader = await Reader.open(channel, headers=await log_in(channel))
    await reader.accept()
    await reader.send(update_token_request={"token": "made up"})
    assert await reader.transport_status() == grpc.StatusCode.UNAUTHENTICATED


def self_signed():
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localdb")
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([address]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Tls(certificate.public_bytes(pem), private)


async def test_the_sdk_connects_over_tls_with_a_token():
    tls = self_signed()
    async with LocalServer(tls=tls, users=USERS) as server:
        assert server.url == f"grpcs://127.0.0.1:{server.port}/local"
        make_feed(server)
        trust = grpc.ssl_channel_credentials(tls.certificate)
        async with grpc.aio.secure_channel(f"127.0.0.1:{server.port}", trust) as channel:
            credentials = ydb.AccessTokenCredentials((await log_in(channel))[0][1])
        async with ydb.aio.Driver(
            endpoint=server.endpoint, database="/local", credentials=credentials, root_certificates=tls.certificate
        ) as driver:
            await driver.wait(5, fail_fast=True)
            assert len((await driver.topic_client.describe_topic("t/f")).partitions) == 3
