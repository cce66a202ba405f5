"""`shunter client`, `project` and `key`, against a gateway that runs elsewhere."""

import asyncio

import pytest


@pytest.mark.slow
async def test_an_admin_sets_up_a_client_from_the_command_line(stack, system):
    def session():
        assert system.json("client", "add", "acme")["enabled"]
        add = ["project", "add", "shop", "--path", "/srv/shop", "--client", "acme"]
        table = system.json(*add, "--set", "network=true")["table"]
        assert table == {"path": "/srv/shop", "clients": ["acme"], "network": True}
        made = system.shunter("key", "add", "ci", "--client", "acme", "--role", "read,approve")
        (key,) = system.json("key", "list", "--client", "acme")["items"]
        assert (key["roles"], key["id"] in made.stderr) == (["read", "approve"], True)

        system.env["SHUNTER_TOKEN"] = made.stdout
        assert system.shunter("project", "list").stdout.split()[4:] == ["shop", "api", "-", "-"]
        assert "needs the admin token" in system.shunter("project", "remove", "shop").stderr
        del system.env["SHUNTER_TOKEN"]
        rotated = system.shunter("key", "rotate", key["id"]).stdout
        for token, status in ((made.stdout, 1), (rotated, 0)):
            system.env["SHUNTER_TOKEN"] = token
            assert bool(system.shunter("project", "list").returncode) == status
        del system.env["SHUNTER_TOKEN"]
        assert system.json("key", "revoke", key["id"])["revoked_at"]
        assert not system.json("client", "disable", "acme")["enabled"]
        assert "Add --yes" in system.shunter("client", "remove", "acme").stderr
        assert system.shunter("project", "remove", "shop").returncode == 0
        assert system.shunter("client", "remove", "acme", "--yes").stdout.endswith("is removed.\n")

    system.env["SHUNTER_URL"] = str((await stack.gateway()).base_url)
    await asyncio.to_thread(session)
