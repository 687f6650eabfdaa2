import pytest


@pytest.fixture
def world_options(needs_local_server):
    return {"local": needs_local_server}
