import pytest


@pytest.fixture
def world(world):
    """The usual one, whose replicas have quick heartbeats."""
    world.tune(replicas={"heartbeat_seconds": 0.1})
    return world
