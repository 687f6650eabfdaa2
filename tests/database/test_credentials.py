"""Each way to log in, tokens that expire, and secrets that stay secret. The cloud's services are mocks."""

import asyncio
import base64
import datetime
import json
import logging
import traceback

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from materializer import Config, Materializer, MaterializerError
from materializer.config import AuthMode
from materializer.database import DatabaseError, TransientError, open_database
from materializer.database.credentials import IssuedToken, RenewedToken
from materializer.database.logins import Logins, counts_as_wrong_password
from materializer.database.retries import RetryPolicy, retry
from materializer.localdb import LocalServer
from materializer.localdb.topics.reading import read_sessions
from materializer.planning.yql import Query
from materializer.tuning import DatabaseTuning
from tests.database.support import NODE, closed_port, count_calls, make_feed, make_table, numbers, settings_for, take
from tests.localdb.wire import publish
from tests.world import script, until

PASSWORD = "pa55-пароль"
KEY = rsa.generate_private_key(65537, 2048)


@pytest.fixture
def server_options():
    return {"users": {"ann": PASSWORD}}


def static(server, password=PASSWORD):
    return settings_for(server, auth_mode=AuthMode.STATIC, username="ann", password=password)


async def works(settings, **options):
    async with open_database(settings, **options) as db:
        return await db.describe_topic("t", "f") is None


class Cloud:
    """Both token services. `tuning` leads to them, and `answer` replaces the good reply."""

    def __init__(self, server):
        self.server = server
        self.requests = []
        self.answer = None
        self.tuning = None

    async def handle(self, request):
        self.requests.append((request.path, dict(request.headers), await request.read()))
        if self.answer:
            return web.Response(**self.answer)
        token = self.server.state.access.login("ann", PASSWORD)
        if request.path == "/metadata":
            return web.json_response({"access_token": token, "expires_in": 3600, "token_type": "Bearer"})
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=12)
        return web.json_response({"iamToken": token, "expiresAt": f"{expiry:%Y-%m-%dT%H:%M:%S}.123456789Z"})


@pytest.fixture
async def cloud(server):
    cloud, app = Cloud(server), web.Application()
    app.add_routes([web.get("/metadata", cloud.handle), web.post("/iam", cloud.handle)])
    async with HttpServer(app, host="127.0.0.1") as http:
        cloud.tuning = DatabaseTuning(metadata_url=str(http.make_url("/metadata")), iam_url=str(http.make_url("/iam")))
        yield cloud


@pytest.fixture
def key_file(tmp_path):
    pem = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    private_key = "PLEASE DO NOT REMOVE THIS LINE! Yandex.Cloud SA Key ID <key1>\n" + pem.decode()
    file = tmp_path / "key.json"
    file.write_text(json.dumps({"id": "key1", "service_account_id": "account1", "private_key": private_key}))
    return file


@pytest.mark.parametrize("password", [None, "wrong"])
async def test_no_login_or_a_wrong_one_is_a_lasting_error(server, password):
    with pytest.raises(DatabaseError, match=r"Check ydb\.auth\.mode") as caught:
        await works(static(server, password) if password else settings_for(server))
    assert not isinstance(caught.value, TransientError)


async def test_a_changed_password_is_sent_once_and_locks_nobody_out(server):
    async def fails(db):
        with pytest.raises(DatabaseError, match=r"Invalid password.*not sent again.*ydb\.auth\.password") as caught:
            await retry(lambda: db.read(Query("SELECT 1 AS one")), RetryPolicy(seconds=30))
        assert (isinstance(caught.value, TransientError), caught.value.status) == (False, "UNAUTHENTICATED")

    async with open_database(static(server)) as db:
        logins = count_calls(server, "Login")
        server.faults.change_password("ann", "new")
        server.faults.expire_tokens()
        for _ in range(3):
            await asyncio.gather(*(fails(db) for _ in range(4)))
    assert logins.hits == 1
    assert await works(static(server, "new"))


async def test_an_early_renewal_sends_a_changed_password_once_and_the_token_stays_in_use(server, caplog):
    tuning = DatabaseTuning(longest_token_use_seconds=0, token_retry_seconds=0)
    async with open_database(static(server), tuning=tuning) as db:
        logins = count_calls(server, "Login")
        server.faults.change_password("ann", "new")
        for _ in range(3):
            assert await asyncio.gather(*(db.describe_topic("t", "f") for _ in range(4))) == [None] * 4
    assert (logins.hits, caplog.text.count("work will stop when it expires")) == (1, 1)


def login_keys(password, prefix=""):
    keys = {"ydb.auth.mode": "STATIC", "ydb.auth.username": "ann", "ydb.auth.password": password}
    return {prefix + key: value for key, value in keys.items()}


async def test_a_running_handler_sends_a_changed_password_once_however_often_it_starts_again(server, monkeypatch):
    refusals = []
    log_in = Logins.log_in

    async def watched(*arguments):
        try:
            return await log_in(*arguments)
        except DatabaseError as error:
            refusals.append(error)
            raise

    monkeypatch.setattr(Logins, "log_in", watched)
    async with open_database(static(server)) as db:
        await make_table(db)
    engine = Materializer(Config(server.url, script(v="SELECT t.k AS k FROM t AS t"), settings=login_keys(PASSWORD)))
    await engine.setup()
    async with engine.running():
        await engine.caught_up()
        sent = count_calls(server, "Login")
        server.faults.change_password("ann", "new")
        server.faults.expire_tokens()
        await server.restart()
        await until(lambda: len(refusals) > 20)
        assert "not sent again" in (await engine.status()).error
    assert sent.hits == 1
    assert await works(static(server, "new"))


async def test_an_engine_that_connects_for_each_call_sends_a_wrong_password_once(server):
    sent = count_calls(server, "Login")
    engine = Materializer(Config(server.url, settings=login_keys("wrong")))
    for _ in range(5):
        with pytest.raises(DatabaseError, match="not sent again"):
            await engine.jobs()
    assert sent.hits == 1


async def test_the_wrong_password_of_a_destination_is_sent_once(server):
    sent = count_calls(server, "Login")
    definitions = script(v="SELECT t.k AS k FROM t AS t").replace("`v` AS", "`v` DESTINATION far AS")
    async with LocalServer() as main, open_database(settings_for(main)) as db:
        await make_table(db)
        settings = {"far.ydb.url": server.url, **login_keys("wrong", "far.")}
        engine = Materializer(Config(main.url, definitions, settings=settings))
        for _ in range(5):
            with pytest.raises(MaterializerError, match="not sent again"):
                await engine.setup()
    assert sent.hits == 1


async def test_a_new_connection_does_not_repeat_a_refused_password(server):
    sent = count_calls(server, "Login")
    logins = Logins()
    for _ in range(5):
        with pytest.raises(DatabaseError, match="not sent again"):
            await works(static(server, "wrong"), logins=logins)
    assert sent.hits == 1
    assert await works(static(server), logins=logins)


@pytest.mark.parametrize("status", ["UNAVAILABLE", "TIMEOUT", "CONNECTION_LOST", "INTERNAL_ERROR", "SCHEME_ERROR"])
async def test_a_login_that_failed_for_a_passing_reason_is_tried_again(server, status):
    logins = Logins()
    server.faults.fail_calls("Login", status)
    with pytest.raises(DatabaseError):
        await works(static(server), logins=logins)
    assert await works(static(server), logins=logins)


async def test_a_refusal_is_remembered_though_its_caller_was_cancelled(server):
    tuning = DatabaseTuning(login_grace_seconds=30)
    sent = server.faults.delay_calls("Login", 0.1, times=None)
    logins = Logins()
    opening = asyncio.create_task(works(static(server, "wrong"), logins=logins, tuning=tuning))
    await sent.wait()
    opening.cancel()
    await asyncio.wait([opening])
    with pytest.raises(DatabaseError, match="not sent again"):
        await works(static(server, "wrong"), logins=logins)
    assert sent.hits == 1


async def test_a_right_password_is_tried_again_after_others_have_locked_the_user_out(server):
    for _ in range(4):
        with pytest.raises(DatabaseError, match="Invalid password"):
            await works(static(server, "wrong"))
    sent = count_calls(server, "Login")
    logins = Logins()
    for _ in range(2):
        with pytest.raises(DatabaseError, match="too many failed password attempts"):
            await works(static(server), logins=logins)
    assert sent.hits == 2


@pytest.mark.parametrize(
    ("reason", "counts"),
    [
        ("Invalid password", True),
        ("A reason that we do not know", True),
        ("User ann login denied: account is blocked", False),
        ("User ann is locked out", False),
        ("Cannot find user: ann", False),
        ("No key to generate token", False),
    ],
)
def test_which_refusals_count_towards_a_lock_out(reason, counts):
    assert counts_as_wrong_password(DatabaseError(f"UNAUTHORIZED: {reason}", "UNAUTHORIZED")) is counts


async def test_a_token_that_is_refused_in_mid_run_is_replaced_by_one_login(server):
    async with open_database(static(server)) as db:
        logins = count_calls(server, "Login")
        server.faults.expire_tokens()
        errors = []
        calls = [
            retry(lambda: db.describe_topic("t", "f"), RetryPolicy(seconds=5), on_error=errors.append) for _ in range(5)
        ]
        assert await asyncio.gather(*calls) == [None] * 5
    assert {(error.status, error.outcome_unknown) for error in errors} == {("UNAUTHENTICATED", False)}
    assert logins.hits == 1


@pytest.mark.parametrize("server_options", [{"users": {"ann": PASSWORD}, "token_seconds": 0.4}])
async def test_calls_go_on_when_tokens_expire_sooner_than_we_assume(server):
    logins = count_calls(server, "Login")
    async with open_database(static(server)) as db, asyncio.timeout(10):
        while logins.hits < 2:
            assert await retry(lambda: db.describe_topic("t", "f")) is None


async def test_an_open_read_session_is_given_the_new_token(server):
    topic = make_feed(server)
    async with open_database(static(server)) as db, db.read_feed("t", "f", "c", probe_seconds=0.3) as session:
        [reader] = read_sessions(topic)
        old = reader._token
        server.faults.expire_tokens()
        await retry(lambda: db.describe_topic("t", "f"), RetryPolicy(seconds=5))
        await until(lambda: reader._token != old)
        publish(topic, [1])
        assert numbers(await take(session, 1)) == [1]


async def test_queries_and_a_lock_outlive_their_token(server):
    async with open_database(static(server)) as db:
        await db.ensure_coordination_node(NODE)
        async with db.lock(NODE, "h", data="us", timeout=10):
            resumed = count_calls(server, "Session")
            server.faults.expire_tokens()
            server.faults.drop_coordination_streams()
            await until(lambda: resumed.hits)
            server.faults.expire_tokens()
            assert len(await retry(lambda: db.read(Query("SELECT 1 AS one")), RetryPolicy(seconds=5))) == 1
            assert await db.lock_owner(NODE, "h") == "us"


async def test_a_login_does_not_block_the_event_loop(server):
    slow = server.faults.delay_calls("Login", 3600)
    opening = asyncio.create_task(works(static(server)))
    await slow.wait()  # The server runs in the same loop.
    opening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await opening


async def test_a_token_is_renewed_early_and_kept_while_renewal_fails():
    class Clock:
        now = 0
        monotonic = classmethod(lambda cls: cls.now)

    answers = [IssuedToken("a", 100), TransientError("down"), IssuedToken("b", 100), TransientError("down")]

    async def fetch():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    renewed, seen = RenewedToken(fetch, DatabaseTuning(token_clock=Clock.monotonic)), []
    for Clock.now in 0, 49, 51, 52, 70:
        seen.append(await renewed.token())
    assert seen == list("aaaab")
    Clock.now = 200
    with pytest.raises(TransientError):
        await renewed.token()


async def test_secrets_are_in_no_log_message_or_repr(server, caplog, capfd):
    for name in "", "ydb", "grpc", "materializer":
        caplog.set_level(logging.DEBUG, name)
    make_feed(server)
    async with open_database(static(server)) as db, db.read_feed("t", "f", "c") as session:
        link = await db._transport.link()
        shown = [repr(item) for item in (static(server), db, session, link, *asyncio.all_tasks())]
    await server.stop()
    for password in PASSWORD, PASSWORD + "!":
        with pytest.raises(DatabaseError) as caught:
            await works(static(server, password))
        shown += [repr(caught.value), *traceback.format_exception(caught.value)]
        await server.start()
    text = "".join([*shown, caplog.text, *capfd.readouterr()])
    assert link.token and link.token not in text and "pa55" not in text


async def test_the_metadata_service_is_asked_again_when_its_token_is_refused(server, cloud):
    async with open_database(settings_for(server, auth_mode=AuthMode.METADATA), tuning=cloud.tuning) as db:
        server.faults.expire_tokens()
        await retry(lambda: db.describe_topic("t", "f"), RetryPolicy(seconds=5))
    assert [(path, headers["Metadata-Flavor"]) for path, headers, _ in cloud.requests] == [("/metadata", "Google")] * 2


async def test_a_service_account_key_signs_its_request(server, cloud, key_file):
    assert await works(settings_for(server, auth_mode=AuthMode.SAKEY, sa_key_file=key_file), tuning=cloud.tuning)
    [(_, _, body)] = cloud.requests
    jwt = json.loads(body)["jwt"]
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in jwt.split("."))
    scheme = padding.PSS(padding.MGF1(hashes.SHA256()), 32)
    KEY.public_key().verify(signature, jwt.rpartition(".")[0].encode(), scheme, hashes.SHA256())
    assert json.loads(header) == {"typ": "JWT", "alg": "PS256", "kid": "key1"}
    claims = json.loads(claims)
    assert (claims["iss"], claims["aud"], claims["exp"] - claims["iat"]) == ("account1", cloud.tuning.iam_url, 3600)


@pytest.mark.parametrize("content", [None, "", "[]", '{"id": 1, "service_account_id": 1, "private_key": "s3cret"}'])
async def test_a_bad_key_file_is_named_and_not_quoted(server, cloud, tmp_path, content):
    file = tmp_path / "key.json"
    if content is not None:
        file.write_text(content)
    with pytest.raises(DatabaseError, match=r"key\.json") as caught:
        await works(settings_for(server, auth_mode=AuthMode.SAKEY, sa_key_file=file), tuning=cloud.tuning)
    assert not isinstance(caught.value, TransientError) and "s3cret" not in str(caught.value)


@pytest.mark.parametrize("mode", [AuthMode.METADATA, AuthMode.SAKEY])
@pytest.mark.parametrize(
    ("answer", "transient"),
    [
        ({"status": 503}, True),
        ({"status": 403}, False),
        ({"status": 302, "headers": {"Location": "/metadata"}}, False),
        ({"body": b"\xff<html>"}, False),
        ({"text": '{"access_token": "a\\nb", "expires_in": 9, "iamToken": 5, "expiresAt": "2100-01-01"}'}, False),
    ],
)
async def test_a_token_service_that_gives_no_token_is_named(server, cloud, key_file, mode, answer, transient):
    cloud.answer = answer
    with pytest.raises(DatabaseError, match=r"The cloud \w+ service") as caught:
        await works(settings_for(server, auth_mode=mode, sa_key_file=key_file), tuning=cloud.tuning)
    assert (isinstance(caught.value, TransientError), len(cloud.requests)) == (transient, 1)


async def test_a_token_service_that_is_down_is_a_transient_error(server):
    with closed_port() as holder:
        tuning = DatabaseTuning(metadata_url=f"http://127.0.0.1:{holder.getsockname()[1]}/")
        with pytest.raises(TransientError, match="metadata service cannot be reached"):
            await works(settings_for(server, auth_mode=AuthMode.METADATA), tuning=tuning)


async def test_the_environment_is_read_in_the_java_tools_order(server, cloud, key_file, monkeypatch):
    settings = settings_for(server, auth_mode=AuthMode.ENV)
    monkeypatch.setenv("YDB_ACCESS_TOKEN_CREDENTIALS", server.state.access.login("ann", PASSWORD) + "\n")
    assert await works(settings, tuning=cloud.tuning)
    monkeypatch.setenv("YDB_METADATA_CREDENTIALS", "1")
    assert await works(settings, tuning=cloud.tuning)
    monkeypatch.setenv("YDB_SERVICE_ACCOUNT_KEY_FILE_CREDENTIALS", str(key_file))
    assert await works(settings, tuning=cloud.tuning)
    monkeypatch.setenv("YDB_ANONYMOUS_CREDENTIALS", "1")
    with pytest.raises(DatabaseError, match="without user token"):
        await works(settings, tuning=cloud.tuning)
    assert [path for path, _, _ in cloud.requests] == ["/metadata", "/iam"]


@pytest.mark.parametrize(("token", "words"), [("", "none of"), ("s3cret\x01ё", "characters that no token has")])
async def test_the_environment_never_falls_back_to_the_metadata_service(server, cloud, monkeypatch, token, words):
    monkeypatch.setenv("YDB_ACCESS_TOKEN_CREDENTIALS", token)
    with pytest.raises(DatabaseError, match=words) as caught:
        await works(settings_for(server, auth_mode=AuthMode.ENV), tuning=cloud.tuning)
    assert cloud.requests == [] and "s3cret" not in str(caught.value)
