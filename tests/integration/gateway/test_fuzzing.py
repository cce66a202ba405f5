"""Schemathesis, on every route of the OpenAPI document but the stream that never ends."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from shunter.testing import ScriptedModel, triage
from tests.support.stack import TOKEN

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "3")
CONFIG = """
# A 502 or a 503 is an answer: it names the model or the worker that failed.
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", 502, 503]

# Made-up names would all end at "there is no such thing".
[parameters]
"header.x-shunter-client" = "default"

[[operations]]
include-path-regex = "^/v1/tasks/.id./"
parameters = { "path.id" = "t" }

[[operations]]
include-path-regex = "^/(ollama|v1/(chat|embeddings|messages))"
[operations.parameters]
"body.model" = "scripted"
"header.x-shunter-project" = "app"
"""


@pytest.mark.slow
@pytest.mark.timeout(0 if "FUZZ_EXAMPLES" in os.environ else 600)
@pytest.mark.usefixtures("with_ailog")
async def test_no_request_gets_a_500(stack, tmp_path):
    model = ScriptedModel().when("", triage("simple_query"), schema="triage")
    await stack.run(model.when("", "Hi."))
    await stack.task(task_id="t")
    (tmp_path / "openapi.json").write_bytes((await stack.http.get("/openapi.json")).content)
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    phases = "examples,coverage,fuzzing,stateful" if "FUZZ_EXAMPLES" in os.environ else "fuzzing"
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("schemathesis"), "run",
        "openapi.json", "--url", str(stack.http.base_url),
        "--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error",
        "--phases", phases, "--max-examples", EXAMPLES, "--seed", "1", "--no-color",
        "--exclude-path", "/v1/events", "--suppress-health-check", "all", "--request-timeout", "60",
        cwd=tmp_path, env={"HOME": str(tmp_path), "COLUMNS": "200"},
        stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT,
    )  # fmt: skip
    report = (await process.communicate())[0].decode()
    assert process.returncode == 0, report
    print(report)
