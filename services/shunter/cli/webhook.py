"""`shunter webhook …`"""

from itertools import islice

from . import session
from .output import AsJson, Limit, group, local_time, show, show_items, show_table

app = group("See the webhook deliveries that have failed, and send them again.")


@app.command("list")
def list_deliveries(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List the deliveries that no receiver has taken, the most recently tried first."""
    with session.client(read_only=True) as shunter:
        deliveries = list(islice(shunter.webhook_deliveries(), limit))
    if as_json:
        show_items(delivery.model_dump_json() for delivery in deliveries)
        return
    rows = (
        (d.id, d.client, d.type, d.task, d.attempts, local_time(d.next_at) or "given up", d.error)
        for d in deliveries
    )
    show_table(["ID", "CLIENT", "EVENT", "TASK", "ATTEMPTS", "NEXT", "ERROR"], rows)


@app.command()
def resend(id: str, as_json: AsJson = False) -> None:
    """Have a delivery tried at once, and then as patiently as a new one."""
    with session.client(read_only=True) as shunter:
        delivery = shunter.resend_webhook_delivery(id)
    show(delivery.model_dump_json() if as_json else f"Delivery {id} is due now.")
