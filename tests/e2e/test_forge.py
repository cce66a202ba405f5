"""From an issue on a real forge to a verified branch and a posted end."""

import json
import os
import subprocess
import sys

import pytest

from shunter.local.folder import Folder
from shunter.testing import call
from shunter_schemas import CodingCompleted
from tests.support.coding import FIXED, VERIFY, git
from tests.support.gitea import REPOSITORY
from tests.support.gitea import gitea as gitea
from tests.support.scripts import doing
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SECRET = "a-secret-for-tests-only"
TABLES = """
verify = "{verify}"
toolchains = {toolchains}

[triggers.issues]
kind = "github"
secret_env = "SECRET"
events = "issues.opened"
project = "app"
text = "Fix issue {{{{ issue.number }}}}: {{{{ issue.title }}}}"

[webhook]
url = "http://127.0.0.1:{port}"
secret_env = "SECRET"
events = ["approval.requested", "task.completed"]
"""
RECEIVER = """
import http.server, json, sys, standardwebhooks

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = standardwebhooks.Webhook(sys.argv[2].encode()).verify(body, dict(self.headers))
        self.send_response(204)
        self.end_headers()
        print(json.dumps(message), flush=True)

http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def receiver(system):
    """Starts a process that prints each message whose signature is right."""

    def start():
        argv = [sys.executable, "-c", RECEIVER, str(start.port), SECRET]
        started.append(subprocess.Popen(argv, stdout=subprocess.PIPE, env=system.env))
        return started[-1]

    started, start.port = [], Folder(system.folder).port("receiver")
    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_an_issue_is_fixed_once_though_the_gateway_and_the_receiver_are_killed(
    system, repository, gitea, receiver
):
    with doing(call("edit_file", path="calc.py", old="a - b", new="a + b")).serve() as url:
        system.use(url, repository)
        toolchains = json.dumps([sys.prefix])
        with (system.folder / "shunter.toml").open("a") as config:
            config.write(TABLES.format(verify=VERIFY, toolchains=toolchains, port=receiver.port))
        system.env["SECRET"], listening = SECRET, receiver()
        client, address = system.up().client, f"{system.status['url']}/v1/triggers/issues"
        target = {"url": address, "secret": SECRET, "content_type": "json"}
        hook = {"type": "gitea", "active": True, "events": ["issues"], "config": target}
        hook = gitea.api(f"/repos{REPOSITORY}/hooks", **hook)["id"]

        gitea.api(f"/repos{REPOSITORY}/issues", title="add() subtracts")
        asked = json.loads(listening.stdout.readline())["data"]
        listening.kill()
        os.kill(system.pid("gateway"), 9)
        client.decide(asked["id"], "approve")
        gitea.redeliver(hook)
        wait_for(lambda: gitea.successes(hook) == 2)
        task = client.wait(asked["task"])
        wait_for(lambda: [each.error for each in client.webhook_deliveries() if each.error])
        end = json.loads(receiver().stdout.readline())

    assert (end["type"], end["data"]["task"]) == ("task.completed", task.id)
    assert [each.text for each in client.tasks()] == ["Fix issue 1: ⟦add() subtracts⟧"]
    assert {"branch", "verification"} <= {each["kind"] for each in end["data"]["artifacts"]}
    done = system.history(task.id).one(CodingCompleted)
    assert git(done.repository, "show", f"{done.branch}:calc.py") == FIXED.strip()
