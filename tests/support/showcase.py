"""A scripted morning's work, which leaves something on every page."""

import sys

from shunter.testing import Gate, Reply, ScriptedModel, call, error, triage

from .coding import FIX, VERIFY
from .ollama import GB

TASK = "The calculator's test fails. Find out why, fix it, and check it again every night."
EDIT = "Give add() a docstring."
GOALS = [
    ("why", "Find out why the test fails", []),
    ("docs", "Check what the README promises", []),
    ("fix", "Fix the calculator", ["why"]),
    ("watch", "Schedule a nightly check", ["fix"]),
]
ANSWER = """The test failed because `add` **subtracted** its arguments. The fix is verified:

```python
def add(a, b):
    return a + b
```

| Check | Before | After |
|---|---|--:|
| `test_two_and_two` | fails | passes |

A nightly run now checks it again.
"""
AGENT = f"""echo 'Reading calc.py and test_calc.py'; sleep $PAUSE
echo 'add() subtracts, where the test expects a sum.'; sleep $PAUSE
{FIX}; echo 'Applied edit to calc.py'; sleep $PAUSE"""


class Showcase:
    """The model's words, and the config that goes with them."""

    def __init__(self, ollama, pause=0):
        self.held = Gate()
        self._ollama, self._pause = ollama, pause
        ollama.weights = {"coder:30b": 18 * GB, "chat:14b": 9 * GB, "small:3b": 2 * GB}
        ollama.load_seconds = 6 * pause
        ollama.model = self.model = self._script()

    def config(self, repository, agent, cloud):
        """`cloud` is the table of a model that runs `self.model`."""
        prices = {"usd_per_million_input": 3, "usd_per_million_output": 15}
        local = {
            name: self._ollama.config(f"{name}:{size}", context=8192)
            for name, size in (("coder", "30b"), ("chat", "14b"), ("small", "3b"))
        }
        tiers = {"local_fast": "small", "local_standard": "chat", "local_large": "coder"}
        return {
            "gpus": {"main": {"vram_gb": 24}},
            "models": local | {"cloud": cloud | prices},
            "tiers": tiers | {"cloud_reasoning": "cloud"},
            "projects": {
                "app": {"path": str(repository), "verify": VERIFY, "toolchains": [sys.prefix]}
            },
            "coding": {"agents": {"aider": agent(AGENT.replace("$PAUSE", str(3 * self._pause)))}},
            "settings": {"require_approval": ["schedule_create"]},
        }

    def _script(self):
        def paced(reply):
            reply = Reply(reply) if isinstance(reply, str) else reply
            return Reply(**vars(reply) | {"delay": self._pause})

        def goal(title, steps, thought, action, result):
            first = Reply(**vars(action) | {"text": f"<think>{thought}</think>"})
            mine = f"## Your goal\n{title}"
            model.when(mine, {"steps": steps}, schema="plan")
            model.when(mine, lambda prompt: paced(result if prompt.tool_results else first))

        goals = [
            {"id": id, "title": title, "depends_on": needs, "complexity": "medium"}
            for id, title, needs in GOALS
        ]
        model = (
            ScriptedModel()
            .when(
                lambda p: TASK in p.last, paced(triage("complex_task", "medium")), schema="triage"
            )
            .when("", triage("simple_query"), schema="triage")
            .when("", {"goals": goals}, schema="decompose")
            .when("## Outcomes", error(503, "The server is busy."), paced(ANSWER))
        )
        goal(
            GOALS[0][1],
            ["Read calc.py", "Compare it with the test"],
            "The test expects add(2, 2) to be 4, so the function is the place to look.",
            call("read_file", path="calc.py"),
            "`add` returns `a - b`.",
        )
        goal(
            GOALS[1][1],
            ["Read the README"],
            "If the README describes add, the fix must agree with it.",
            call("read_file", path="README.md"),
            "The README says nothing about `add`.",
        )
        goal(
            GOALS[2][1],
            ["Have the sign changed", "Verify"],
            "One character is wrong. A coding agent can change it and run the tests.",
            call("change_code", instructions="Make add() return the sum.", files=["calc.py"]),
            "Fixed, and the tests pass.",
        )
        goal(
            GOALS[3][1],
            ["Add a schedule"],
            "Nobody needs the GPU at three in the morning.",
            call("schedule_task", text="Run the calculator's tests", cron="0 3 * * *"),
            "It is scheduled.",
        )
        old, new = "def add(a, b):", 'def add(a, b):\n    """The sum of both."""'
        model.when(
            EDIT,
            call("edit_file", path="calc.py", old=old, new=new),
            call("ask_user", question="Shall I write a **comment** instead, or leave `add` alone?"),
            "I have left it as it is.",
        )
        return model.when("at length", Reply("Where to begin? Well…", gate=self.held)).when(
            "", paced("A mutex lets one thread at a time into a critical section.")
        )
