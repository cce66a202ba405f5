"""How each kind of sender signs a delivery, identifies it and names its event."""

import hashlib
import hmac
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qs

import standardwebhooks

from shunter.base.errors import Invalid, Unauthenticated
from shunter.base.parsing import parse_body
from shunter.bus.queries import Unavailable
from shunter.config.webhooks import Trigger
from shunter_schemas import Json

Headers = Mapping[str, str]


class Delivery(NamedTuple):
    id: str
    """The delivery's id, which is the same when it is sent again."""
    event: str
    payload: Json


def verified(trigger: Trigger, headers: Headers, body: bytes) -> Delivery:
    if problem := trigger.problem("This trigger"):  # Anybody can sign with an empty secret.
        raise Unavailable(problem)
    delivery = _SENDERS[trigger.kind](trigger, headers, body)
    return delivery._replace(id=delivery.id or _digest(body))


def _github(trigger: Trigger, headers: Headers, body: bytes) -> Delivery:
    document = body
    if body.startswith(b"payload="):  # GitHub signs the form, and Gitea the JSON in it.
        form = parse_qs(body.decode("latin-1"), encoding="latin-1", keep_blank_values=True)
        document = form["payload"][0].encode("latin-1")
    _check_hmac(trigger, headers, "X-Hub-Signature-256", body, document)
    id, event = headers.get("x-github-delivery", ""), headers.get("x-github-event", "")
    if "x-gitea-delivery" in headers:  # Gitea and Forgejo give a redelivery a new id.
        id = f"{event}/{_digest(document)}"
    return Delivery(id, event, _payload(document))


def _gitlab(trigger: Trigger, headers: Headers, body: bytes) -> Delivery:
    if not _same(headers.get("x-gitlab-token", ""), trigger.secret.encode()):
        _check_standard(trigger, headers, body, "X-Gitlab-Token or webhook-signature")
    id = headers.get("webhook-id") or headers.get("idempotency-key")
    # Events that one webhook has caused share this id.
    id = id or f"{headers.get('x-gitlab-event-uuid')}/{_digest(body)}"
    payload = _payload(body)
    return Delivery(id, str(payload.get("object_kind", "")), payload)


def _jira(trigger: Trigger, headers: Headers, body: bytes) -> Delivery:
    _check_hmac(trigger, headers, "X-Hub-Signature", body)
    id, payload = headers.get("x-atlassian-webhook-identifier", ""), _payload(body)
    return Delivery(id, str(payload.get("webhookEvent", "")), payload)


def _standard(trigger: Trigger, headers: Headers, body: bytes) -> Delivery:
    _check_standard(trigger, headers, body, "webhook-signature")
    payload = _payload(body)
    return Delivery(headers["webhook-id"], str(payload.get("type", "")), payload)


_SENDERS: Mapping[str, Callable[[Trigger, Headers, bytes], Delivery]] = {
    "github": _github,
    "gitlab": _gitlab,
    "jira": _jira,
    "standard": _standard,
}


def _check_hmac(trigger: Trigger, headers: Headers, header: str, *bodies: bytes) -> None:
    signatures = (hmac.digest(trigger.secret.encode(), body, "sha256").hex() for body in bodies)
    if not any(_same(headers.get(header, ""), f"sha256={each}".encode()) for each in signatures):
        raise _unsigned(header)


def _check_standard(trigger: Trigger, headers: Headers, body: bytes, header: str) -> None:
    try:
        standardwebhooks.Webhook(trigger.key).verify(body, dict(headers), json_parse=False)
    except standardwebhooks.WebhookVerificationError as error:
        raise _unsigned(header, f" ({error})") from None
    except ValueError:
        raise _unsigned(header) from None


def _same(header: str, expected: bytes) -> bool:
    return hmac.compare_digest(header.encode("latin-1"), expected)


def _unsigned(header: str, cause: str = "") -> Unauthenticated:
    fix = "Give the sender the secret that the trigger has."
    return Unauthenticated(f"{header} is missing or wrong{cause}. {fix}")


def _payload(body: bytes) -> Json:
    if not isinstance(payload := parse_body(body), dict):
        raise Invalid("The payload must be a JSON object.")
    return payload


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
