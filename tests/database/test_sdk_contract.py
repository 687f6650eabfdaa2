"""The SDK's private and undocumented names that we use. If one of these fails, look at `database/sdk.py`."""

import ast
import re
import socket
from pathlib import Path

import grpc
import pytest
import ydb

from materializer import database
from materializer.database import sdk
from materializer.database.host_driver import HostLinkProvider
from materializer.tuning import DatabaseTuning
from tests.database.support import closed_port, count_calls
from tests.world import until

SOURCES = {file.name: file.read_text(encoding="utf-8") for file in Path(database.__file__).parent.glob("*.py")}
ALL_SOURCE = "\n".join(SOURCES.values())
TESTED_BELOW = {
    *("Driver", "DriverConfig", "EndpointInfo", "EndpointKey", "EndpointOptions"),
    *("build_info_header", "channel_factory", "config_of", "detect_local_dc", "rediscover"),
}


def test_private_names_come_only_through_one_module_and_each_has_a_test():
    importers = set()
    for name, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) else []
            importers |= {name for module in modules if module.startswith("ydb.")}
    assert importers == {"sdk.py"}
    assert {name for name in sdk.__all__ if not name.endswith(("_pb2", "Stub"))} == TESTED_BELOW


def test_the_generated_messages_that_we_name_exist():
    used = set(re.findall(r"\b(ydb_\w+_pb2)\.(\w+)", ALL_SOURCE))
    assert {module for module, _ in used} == {name for name in sdk.__all__ if name.endswith("_pb2")}
    assert [name for module, name in used if not hasattr(getattr(sdk, module), name)] == []


async def test_the_generated_stubs_have_the_methods_that_we_call():
    used = set(re.findall(r'sdk\.(\w+Stub),\s*"(\w+)"', ALL_SOURCE))
    assert {stub for stub, _ in used} == {name for name in sdk.__all__ if name.endswith("Stub")}
    with closed_port() as holder:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{holder.getsockname()[1]}") as channel:
            assert [name for stub, name in used if not hasattr(getattr(sdk, stub)(channel), name)] == []


def test_the_build_info_header():
    assert sdk.build_info_header(()) == ("x-ydb-sdk-build-info", f"ydb-python-sdk/{ydb.__version__}")


def test_a_listed_node_gives_addresses_with_options():
    listed = sdk.ydb_discovery_pb2.EndpointInfo(address="node", port=1, node_id=7, location="dc", ip_v4=["127.0.0.1"])
    info = sdk.EndpointInfo(listed)
    [(address, options)] = info.endpoints_with_options()
    assert (info.node_id, info.location, address) == (7, "dc", "ipv4:127.0.0.1:1")
    assert isinstance(options, sdk.EndpointOptions)


@pytest.mark.parametrize(("scheme", "maker"), [("grpc", "insecure_channel"), ("grpcs", "secure_channel")])
def test_the_channel_factory_follows_the_scheme_and_keeps_our_options(scheme, maker):
    class Provider:
        def __getattr__(self, name):
            return lambda *given, **_: (name, dict(given[-1]))

    config = sdk.DriverConfig(f"{scheme}://127.0.0.1:1", "/local", channel_options=[("ours", 1)])
    name, options = sdk.channel_factory(config.endpoint, config, Provider(), None)
    assert (name, config.endpoint, options["ours"]) == (maker, "127.0.0.1:1", 1)
    assert options["grpc.max_receive_message_length"] >= 64_000_000


async def test_the_data_centre_that_answers_is_detected():
    with socket.create_server(("127.0.0.1", 0)) as near, closed_port() as far:
        endpoints = [
            sdk.EndpointInfo(
                sdk.ydb_discovery_pb2.EndpointInfo(address="127.0.0.1", port=holder.getsockname()[1], location=location)
            )
            for holder, location in [(far, "far"), (near, "near")]
        ]
        assert await sdk.detect_local_dc(endpoints, timeout=5) == "near"


async def test_a_driver_shows_its_configuration(server, driver):
    config = sdk.config_of(driver)
    assert sdk.Driver is ydb.aio.Driver
    assert (config.endpoint, config.database) == (f"127.0.0.1:{server.port}", "/local")
    assert (config.secure_channel, config.root_certificates) == (False, None)


async def test_a_driver_lists_the_nodes_again_on_request(server, driver):
    listings = count_calls(server, "ListEndpoints")
    sdk.rediscover(driver)
    await until(lambda: listings.hits)
    assert listings.hits == 1


async def test_a_driver_lends_its_channel_and_headers(server):
    credentials = ydb.AccessTokenCredentials("token")
    async with ydb.aio.Driver(endpoint=server.endpoint, database="/local", credentials=credentials) as driver:
        await driver.wait(5, fail_fast=True)
        links = [await HostLinkProvider(driver, DatabaseTuning()).link(node_id) for node_id in (0, 1, 99)]
    assert sdk.EndpointKey(None, 1).node_id == 1
    assert all(isinstance(link.node.channel, grpc.aio.Channel) for link in links)
    assert {(link.token, dict(link.headers)["x-ydb-database"]) for link in links} == {("token", "/local")}
