"""Clients and keys for a `Stack`, made through its gateway."""


async def ok(request):
    response = await request
    assert response.is_success, response.text
    return response.json() if response.content else None


class Bearer(dict):
    """The headers of a request with this key."""

    def __init__(self, key):
        super().__init__(Authorization=f"Bearer {key['token']}")
        self.id, self.token = key["id"], key["token"]


async def key(http, client, *roles, **fields):
    """A new key. Its client is added if need be; with None, it is a service key."""
    if client:
        await ok(http.post("/v1/clients", json={"name": client}))
    taken = {each["name"] for each in await items(http, "/v1/keys")}
    name = f"bot-{len(taken)}" if "bot" in taken else "bot"
    body = {"name": name, "client": client, "service": not client, "roles": roles or ["admin"]}
    return Bearer(await ok(http.post("/v1/keys", json=body | fields)))


def acting(client, headers=()):
    return {**dict(headers), "X-Shunter-Client": client}


async def submit(http, headers, text="Do it", **fields):
    return (await ok(http.post("/v1/tasks", json={"text": text, **fields}, headers=headers)))["id"]


async def items(http, path, headers=None):
    return (await ok(http.get(path, headers=headers)))["items"]
