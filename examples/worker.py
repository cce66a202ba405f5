"""A worker of your own. It appends the answer of each finished task to a file.

    NATS_URL=$(shunter nats-url default) python examples/worker.py answers.jsonl

What finishes while it is down comes when it is back.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from faststream import AckPolicy, FastStream
from faststream.nats import JStream, NatsBroker, PullSub

CLIENT = os.environ.get("CLIENT", "default")
URL = os.environ["NATS_URL"]
ANSWERS = Path(sys.argv[1])

broker = NatsBroker(URL, js_options={"prefix": "shunter.js"})
app = FastStream(broker)


@app.on_startup
async def follow() -> None:
    """Have Shunter keep this client's place in the log. Asking again changes nothing."""
    await broker.connect()
    reply = await broker.request(
        {"types": ["task.completed"]}, f"shunter.api.{CLIENT}.follow", timeout=10
    )
    if error := reply.headers.get("Nats-Service-Error"):
        sys.exit(error)


@broker.subscriber(
    f"shunter.log.{CLIENT}.>",
    stream=JStream("SHUNTER_LOG", declare=False),
    durable=f"client-{CLIENT}",
    pull_sub=PullSub(),
    ack_policy=AckPolicy.NACK_ON_ERROR,
)
def finished(event: dict[str, Any]) -> None:
    """After a crash an event may come twice, with the same id."""
    line = {"event": event["id"], "task": event["subject"], "answer": event["data"]["answer"]}
    with ANSWERS.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


if __name__ == "__main__":
    asyncio.run(app.run())
