"""Opening a database: discovery, TLS, and one clear error when it cannot be done."""

import asyncio
import datetime
import ipaddress
import os
import socket

import attrs
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from materializer.config import AuthMode, Config
from materializer.database import DatabaseError, TransientError, discovery, open_database, sdk
from materializer.database.retries import RetryPolicy, retry
from materializer.localdb import LocalServer, Tls
from materializer.localdb.services.discovery import DiscoveryService
from materializer.planning.yql import Query
from materializer.tuning import DatabaseTuning
from tests.database.proxy import open_proxy
from tests.database.support import closed_port, count_calls, make_feed, numbers, settings_for, take
from tests.world import until

ONE = Query("SELECT 1 AS one")
PROMPT = DatabaseTuning(shortest_node_refresh_seconds=0.01)


def self_signed(address="127.0.0.1"):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=localdb"), datetime.datetime.now(datetime.UTC)
    day, names = (
        datetime.timedelta(days=1),
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate, pem = builder.add_extension(names, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Tls(certificate.public_bytes(pem), private)


TLS, MISNAMED = self_signed(), self_signed("127.0.0.2")


async def refusal(settings, **options):
    with pytest.raises(DatabaseError) as caught:
        async with open_database(settings, **options):
            pass
    message = str(caught.value)
    assert message.startswith(f"Cannot connect to {settings.url}: ") and "\n" not in message
    assert caught.value.__cause__ is None
    return caught.value


@pytest.fixture
def listed(monkeypatch):
    """Put ports here, or pairs of a port and a location, for every server to list as the nodes. Ask for it first.

    Every local server calls itself node 1, so only the first one listed can hold a query session.
    """
    nodes = []

    async def list_endpoints(service, request, call):
        result = sdk.ydb_discovery_pb2.ListEndpointsResult(self_location="near")
        for node_id, node in enumerate(nodes, 1):
            port, location = node if isinstance(node, tuple) else (node, "near")
            result.endpoints.add(address="127.0.0.1", port=port, location=location, node_id=node_id)
        return result

    monkeypatch.setattr(DiscoveryService, "list_endpoints", list_endpoints)
    return nodes


async def test_a_database_knows_its_address(server, db):
    assert (db.name, db.url, repr(db)) == ("/local", server.url, f"<Database {server.url}>")
    assert (db.path("a/b"), db.path("/other/b")) == ("/local/a/b", "/other/b")


@pytest.mark.parametrize("form", ["grpc://{}/local", "{}/local", "grpc://{}/?database=/local"])
async def test_each_form_of_url_that_the_java_tool_takes(server, form):
    async with open_database(Config(form.format(f"127.0.0.1:{server.port}")).connection) as db:
        assert db.url == server.url


async def test_no_address_is_an_error():
    with pytest.raises(DatabaseError, match=r"set ydb\.url"):
        async with open_database(None):
            pass


async def test_a_refused_connection_is_one_clear_error(server, capfd, caplog):
    await server.stop()
    error = await refusal(settings_for(server))
    assert isinstance(error, TransientError)
    assert "refused" in str(error) and "Check that YDB is running" in str(error)
    assert "ipv4:" not in str(error) and "UNKNOWN" not in str(error)
    assert (capfd.readouterr().err, caplog.text) == ("", "")


@pytest.mark.skipif("GRPC_VERBOSITY" in os.environ, reason="gRPC's log was asked for")
async def test_a_server_that_stops_under_a_client_adds_nothing_to_the_tests_output(server, db, capfd):
    await server.restart()
    await retry(lambda: db.read(ONE), RetryPolicy(seconds=30))
    assert capfd.readouterr().err == ""


async def test_a_server_that_never_answers_is_given_up(server):
    tuning = DatabaseTuning(connect_seconds=0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        error = await refusal(settings_for(server, endpoint=f"127.0.0.1:{mute.getsockname()[1]}"), tuning=tuning)
    assert isinstance(error, TransientError) and "did not answer" in str(error)


async def test_a_wrong_database_is_a_lasting_error(server):
    error = await refusal(settings_for(server, database="/other"))
    assert not isinstance(error, TransientError) and "database" in str(error)


async def test_nodes_that_cannot_be_reached_are_named(listed, server):
    with closed_port() as holder:
        listed.append(holder.getsockname()[1])
        assert f"names its nodes as 127.0.0.1:{listed[0]}" in str(await refusal(settings_for(server)))


async def test_an_empty_list_of_nodes_is_an_error(listed, server):
    assert "lists no node" in str(await refusal(settings_for(server)))


async def test_one_dead_node_does_not_keep_us_from_connecting(listed, server):
    with closed_port() as holder:
        listed += [holder.getsockname()[1], server.port]
        async with open_database(settings_for(server), tuning=PROMPT) as db:
            assert await retry(lambda: db.describe_topic("t", "f"), RetryPolicy(seconds=5)) is None


async def test_calls_are_spread_over_the_nodes_and_leave_one_that_has_gone(listed, server, open_channels):
    async with LocalServer() as second:
        listed += [server.port, second.port]
        calls = [count_calls(node, "DescribeTopic") for node in (server, second)]
        async with open_database(settings_for(server), tuning=PROMPT) as db:
            for _ in range(6):
                await db.describe_topic("t", "f")
            assert [fault.hits for fault in calls] == [3, 3]
            listed.remove(second.port)
            await second.stop()
            for _ in range(6):
                await retry(lambda: db.describe_topic("t", "f"), RetryPolicy(seconds=5))
            assert [fault.hits for fault in calls] == [9, 3]


async def test_a_node_that_leaves_the_list_breaks_its_streams_with_an_error(listed, server):
    tuning = attrs.evolve(PROMPT, node_refresh_seconds=0.01)
    async with LocalServer() as second:
        make_feed(second)
        listed.append(second.port)
        async with open_database(settings_for(server), tuning=tuning) as db, db.read_feed("t", "f", "c") as session:
            listed[:] = [server.port]
            with pytest.raises(TransientError):
                await take(session, 1)
            assert await db.describe_topic("t", "f") is None


async def test_the_nearest_data_centre_is_preferred_on_request(listed, server, monkeypatch):
    async def undecided(endpoints, timeout):
        return None

    monkeypatch.setattr(sdk, "detect_local_dc", undecided)
    async with LocalServer() as far:
        listed += [(server.port, "near"), (far.port, "far")]
        calls = count_calls(server, "DescribeTopic")
        async with open_database(settings_for(far, prefer_local_dc=True)) as db:
            for _ in range(4):
                await db.describe_topic("t", "f")
    assert calls.hits == 4


async def test_a_failed_call_leaves_the_streams_on_its_channel_alone(server, db):
    make_feed(server)
    async with db.read_feed("t", "f", "c") as session:
        server.faults.fail_calls("DescribeTopic", "CONNECTION_LOST")
        server.faults.delay_calls("DescribeTopic", 3600)
        for timeout in 10, 0.02:
            with pytest.raises(TransientError):
                await db.describe_topic("t", "f", timeout=timeout)
        server.faults.append_raw("t/f", b"1")
        assert numbers(await take(session, 1)) == [1]


async def test_a_stream_has_no_deadline(server, db, monkeypatch):
    deadlines, method = [], discovery.Node.method

    def watched(node, service, name):
        def call(*request, timeout, metadata):
            deadlines.append((name, timeout))
            return method(node, service, name)(*request, timeout=timeout, metadata=metadata)

        return call

    make_feed(server)
    monkeypatch.setattr(discovery.Node, "method", watched)
    async with db.read_feed("t", "f", "c") as session:
        await until(lambda: session.partitions)
    assert deadlines == [("StreamRead", None)]


async def test_a_connection_that_goes_silent_is_replaced(listed, server):
    quick = attrs.evolve(PROMPT, keepalive_silence_seconds=0.2, keepalive_answer_seconds=1)
    async with open_proxy(server.port) as proxy:
        listed.append(proxy.port)
        async with open_database(settings_for(server), tuning=quick) as db:
            proxy.silence_open_connections()
            with pytest.raises(TransientError) as caught:
                await db.read(ONE, timeout=30)
            assert caught.value.status == "CONNECTION_LOST"
            [rows] = await retry(lambda: db.read(ONE), RetryPolicy(seconds=30))
            assert rows.tuples() == [(1,)]


def test_by_default_a_silent_connection_is_given_less_than_20_seconds():
    default = DatabaseTuning()
    assert default.keepalive_silence_seconds + default.keepalive_answer_seconds < 20


@pytest.mark.parametrize("status", ["NOT_FOUND", "BAD_REQUEST", "INTERNAL_ERROR", "BAD_SESSION"])
async def test_a_session_that_cannot_be_attached_is_replaced(server, status):
    at_the_start = server.faults.fail_calls("AttachSession", status, times=2)
    async with open_database(settings_for(server)) as db, db.snapshot() as holder:
        assert at_the_start.hits == 2
        await holder.read(ONE)  # It keeps the first session busy.
        server.faults.fail_calls("AttachSession", status)
        with pytest.raises(TransientError, match=status) as caught:
            await db.read(ONE)
        assert not caught.value.outcome_unknown
        assert len(await db.read(ONE)) == 1


async def test_sessions_that_can_never_be_attached_end_the_attempt_to_connect(server):
    tuning = DatabaseTuning(connect_seconds=1)
    server.faults.fail_calls("AttachSession", "NOT_FOUND", times=None)
    assert isinstance(await refusal(settings_for(server), tuning=tuning), TransientError)


async def test_a_session_that_we_may_not_attach_is_a_lasting_error(server):
    denied = server.faults.fail_calls("AttachSession", "UNAUTHORIZED", times=None)
    error = await refusal(settings_for(server))
    assert (isinstance(error, TransientError), error.status, denied.hits) == (False, "UNAUTHORIZED", 1)


async def test_a_closed_database_refuses_calls_for_good(server):
    async with open_database(settings_for(server)) as db:
        pass
    with pytest.raises(DatabaseError, match="has been closed"):
        async with asyncio.timeout(10):
            await retry(lambda: db.describe_topic("t", "f"))


@pytest.mark.parametrize("server_options", [{"tls": TLS, "users": {"ann": "secret"}}])
@pytest.mark.parametrize("secure", [True, False])
async def test_a_ca_file_turns_tls_on_for_the_login_too(server, tmp_path, secure):
    (ca_file := tmp_path / "ca.pem").write_bytes(TLS.certificate)
    make_feed(server, records=1)
    login = {"auth_mode": AuthMode.STATIC, "username": "ann", "password": "secret"}
    settings = settings_for(server, ca_file=ca_file, secure=secure, **login)
    async with open_database(settings) as db, db.read_feed("t", "f", "c") as session:
        assert numbers(await take(session, 1)) == [0]


@pytest.mark.parametrize(
    ("server_options", "trusted"), [({"tls": TLS}, None), ({"tls": TLS}, MISNAMED), ({"tls": MISNAMED}, MISNAMED)]
)
async def test_a_certificate_that_is_not_trusted_is_a_lasting_error(server, tmp_path, trusted):
    ca_file = trusted and tmp_path / "ca.pem"
    if trusted:
        ca_file.write_bytes(trusted.certificate)
    error = await refusal(settings_for(server, ca_file=ca_file))
    assert not isinstance(error, TransientError) and "ydb.cafile" in str(error)


@pytest.mark.parametrize("server_options", [{"tls": TLS}, {"users": {"ann": "secret"}}])
async def test_the_wrong_scheme_is_named_and_no_password_goes_out_in_the_clear(server):
    logins = count_calls(server, "Login")
    login = {"auth_mode": AuthMode.STATIC, "username": "ann", "password": "secret"}
    error = await refusal(settings_for(server, secure=not server.options.tls, **login))
    assert "grpc or grpcs" in str(error) and logins.hits == 0


@pytest.mark.parametrize(("content", "words"), [(None, "cannot be read"), (b"words", "holds no PEM certificate")])
async def test_a_bad_ca_file_is_named(server, tmp_path, content, words):
    if content:
        (tmp_path / "ca.pem").write_bytes(content)
    assert words in str(await refusal(settings_for(server, ca_file=tmp_path / "ca.pem")))
