import pytest

from tests.cli.conftest import cli  # noqa: F401
from tests.deployment.pods import Pods
from tests.shop import stock
from tests.world import REAL_URL


@pytest.fixture
def world_options():
    """Every wait is for a barrier."""
    return {} if REAL_URL else {"partitions": 1, "barrier_interval": 0.05}


@pytest.fixture
async def pods(world, monkeypatch):
    """For a database with the shop's tables."""
    monkeypatch.setattr("materializer.operations.wait._LOOK_AGAIN_SECONDS", 0.3)
    world.tune(jobs={"check_blocked": 0.1, "check_schema": 0.2})
    await stock(world, orders=3)
    pods = Pods(world)
    yield pods
    await pods.stop()
