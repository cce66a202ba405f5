import pytest
from nats.js.errors import ServerError

from shunter.bus.connection import retry_on_outage


def failing_once(description):
    errors = [ServerError(code=500, err_code=10012, description=description)]

    async def add_consumer():
        if errors:
            raise errors.pop()
        return "added"

    return add_consumer


async def test_a_consumer_that_a_full_disk_refuses_is_added_later():
    full = "write obs/gpu-card-foreground/meta.inf.tmp: no space left on device"
    assert await retry_on_outage(failing_once(full)) == "added"


async def test_a_consumer_that_is_wrong_is_not_tried_again():
    with pytest.raises(ServerError):
        await retry_on_outage(failing_once("ack policy can not be updated"))
