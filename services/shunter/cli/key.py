"""`shunter key …`"""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import session
from .output import AsJson, group, local_time, say, show, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import KeyView

app = group("Make, rotate and revoke API keys.")


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="Who or what holds it.")],
    client: Annotated[str | None, typer.Option(help="Whose it is. [default: your own]")] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(help="submit, read, approve or admin; or a,b. [default: submit,read]"),
    ] = None,
    priority: Annotated[str, typer.Option(help="Its highest; or background.")] = "foreground",
    service: Annotated[bool, typer.Option("--service", help="It acts for any client.")] = False,
    allow_spending: Annotated[
        bool, typer.Option("--allow-spending", help="It may approve spending beyond the budget.")
    ] = False,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A pattern for its models. May be repeated. [default: all]"),
    ] = None,
    monthly_budget_usd: Annotated[
        float | None, typer.Option(help="Its share of the budget.")
    ] = None,
    requests_per_minute: Annotated[int | None, typer.Option(help="Calls and tasks.")] = None,
    expires_at: Annotated[
        datetime | None,
        typer.Option(
            parser=datetime.fromisoformat, metavar="TIME", help="As in 2027-01-31, in local time."
        ),
    ] = None,
    log_call_text: Annotated[
        bool, typer.Option(help="Log the prompts and replies of its calls to the model endpoints.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Make a key, and print its token. That is never shown again."""
    roles = [each.strip() for listed in role or ["submit,read"] for each in listed.split(",")]
    options: dict[str, Any] = {"roles": roles, "priority": priority, "service": service}
    options |= {"models": model, "monthly_budget_usd": monthly_budget_usd}
    options |= {"requests_per_minute": requests_per_minute, "log_call_text": log_call_text}
    options["expires_at"] = expires_at and expires_at.astimezone()
    with session.client(read_only=True, create=True) as shunter:
        key = shunter.add_key(name, client=client, allow_spending=allow_spending, **options)
    if not as_json:
        say(f"Key {key.id} is for {_whose(key)}. Keep its token, which is never shown again.")
    show(key.model_dump_json() if as_json else key.token)


@app.command("list")
def list_keys(
    client: Annotated[str | None, typer.Option(help="Only this client's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List keys, the revoked ones too."""
    with session.client(read_only=True) as shunter:
        keys = shunter.keys(client)
    if as_json:
        show_items(key.model_dump_json() for key in keys)
        return
    rows = (
        (k.id, k.name, _whose(k), _rights(k), k.priority, _limits(k), local_time(k.revoked_at))
        for k in keys
    )
    show_table(["ID", "NAME", "FOR", "ROLES", "PRIORITY", "LIMITS", "REVOKED"], rows)


@app.command()
def rotate(
    id: str,
    grace: Annotated[
        str | None, typer.Option(help="How long the old token works on, as in 1h. [default: 0]")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give a key a new token, and print that. The key keeps its id, rights and spending."""
    with session.client(read_only=True) as shunter:
        key = shunter.rotate_key(id, grace=grace)
    if not as_json:
        say(f"The old token of key {key.id} {f'works for {grace} more' if grace else 'is void'}.")
    show(key.model_dump_json() if as_json else key.token)


@app.command()
def revoke(id: str, as_json: AsJson = False) -> None:
    """Revoke a key at once. Its open streams end within seconds."""
    with session.client(read_only=True) as shunter:
        key = shunter.revoke_key(id)
    show(key.model_dump_json() if as_json else f"Key {key.id} ({key.name}) is revoked.")


def _whose(key: "KeyView") -> str:
    return key.client or "any client"


def _rights(key: "KeyView") -> str:
    return ",".join(key.roles) + (" (allows spending)" if key.allow_spending else "")


def _limits(key: "KeyView") -> str:
    budget = key.monthly_budget_usd
    limits = (
        ",".join(key.models or ()),
        budget is not None and f"${budget} a month",
        key.requests_per_minute and f"{key.requests_per_minute} a minute",
        key.expires_at and f"until {local_time(key.expires_at)}",
    )
    return "; ".join(str(limit) for limit in limits if limit)
