"""OpenHands and the ACP agents. A script of ours drives each, and prints common lines."""

from functools import partial
from typing import get_args

from shunter.base.text import dollars
from shunter_schemas import OutputKind

from ..decide import agent_failed
from . import claude_code
from .assignment import CALL_SECONDS, Assignment, as_dollars, as_object


async def openhands(job: Assignment) -> None:
    env = {"OPENHANDS_SUPPRESS_BANNER": "1", "LOG_LEVEL": "ERROR", "DO_NOT_TRACK": "1"}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    if job.model:
        env["LLM_MODEL"] = job.model
    if endpoint := job.endpoint:
        env |= {
            # The token decides the model. Some names would make it use OpenAI's Responses API.
            "LLM_MODEL": "openai/shunter",
            "LLM_BASE_URL": f"{endpoint.url}/v1",
            "LLM_API_KEY": endpoint.token,
            "LLM_TIMEOUT": str(CALL_SECONDS),
            "LLM_NUM_RETRIES": "2",
            "LLM_MAX_OUTPUT_TOKENS": str(endpoint.max_output_tokens),
            "ALLOW_SHORT_CONTEXT_WINDOWS": "true",
        }
        if endpoint.context:
            env["LLM_MAX_INPUT_TOKENS"] = str(endpoint.context)
    driver = f"{job.places.given}/openhands_driver.py"
    await job.run([job.program, "-I", driver], env, partial(read, job))


async def any_acp(job: Assignment) -> None:
    env = {}
    if endpoint := job.endpoint:  # The variables that the providers' own clients read.
        env = {"OPENAI_BASE_URL": f"{endpoint.url}/v1", "ANTHROPIC_BASE_URL": endpoint.url}
        env |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), endpoint.token)
    await _over_acp(job, [], env)


async def claude_over_acp(job: Assignment) -> None:
    await _over_acp(job, [], claude_code.environment(job))


async def junie(job: Assignment) -> None:
    model = [f"--model={job.model}"] if job.model else []
    await _over_acp(job, ["--acp=true", *model], {"JUNIE_SKIP_UPDATE_CHECK": "1"})


async def _over_acp(job: Assignment, arguments: list[str], env: dict[str, str]) -> None:
    client = [job.places.python, "-I", f"{job.places.given}/acp_client.py"]
    await job.run([*client, job.program, *arguments], env, partial(read, job))


def read(job: Assignment, line: str) -> None:
    report = job.report
    match message := as_object(line):
        case {"kind": kind, "text": str(text)} if kind in get_args(OutputKind):
            job.say(kind, text)
        case {"ended": True, "failure": None | str() as failure}:
            report.ended, report.failure = True, failure
        case None if line:
            job.say("progress", line)
    if message and (cost := as_dollars(message.get("cost_usd"))) is not None:
        report.cost_usd = cost
        if not (job.endpoint or report.ended) and 0 < job.agent.max_usd < cost:
            limit = dollars(job.agent.max_usd)
            raise agent_failed("too_dear", f"It was stopped, as it passed its max_usd of {limit}.")
