import pytest

from materializer.tasks import hosted
from tests.delivery.support import looking


@pytest.fixture
async def stored(world):
    world.tune(deliveries={"first_retry_seconds": 0.05, "longest_retry_seconds": 0.2})
    async with hosted(looking(world)) as found:
        yield found


@pytest.fixture(params=[False, True], ids=["keys", "on_reset"])
def resets(request):
    return request.param
