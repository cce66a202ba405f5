"""The requests to a llama.cpp server that concern one model's slots."""

import asyncio
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from shunter.base.digests import digest
from shunter_schemas import Json

from ...providers.server import QUESTION_SECONDS, UNANSWERED, HttpServer

_SECONDS = 120
PROBE = "Every train has its own track, 1 or 2."
_FOR_THE_TEMPLATE = ("messages", "tools", "tool_choice", "chat_template_kwargs", "reasoning_effort")
_A_CALL = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_TOOL_TURN = [
    {"role": "assistant", "content": "", "tool_calls": [_A_CALL]},
    {"role": "tool", "tool_call_id": _A_CALL["id"], "content": "0"},
]
_USER_TURN = [{"role": "assistant", "content": "0"}, {"role": "user", "content": "0"}]


class Written(NamedTuple):
    tokens: int
    size: int


class SlotClient:
    """Every method raises one of `server.UNANSWERED`, or KeyError if it is no llama.cpp."""

    def __init__(self, server: HttpServer, model: str) -> None:
        self._server = server
        self._model = model

    async def describe(self) -> tuple[int, str]:
        """The number of slots, and the model's fingerprint. This replaces what slot 0 holds.

        llama.cpp restores a file into any model of the same shape, such as a new fine-tune under
        the old name. So the fingerprint has what the model computes for a fixed text.
        """
        props = await self._ask("props", None, model=self._model)
        computed = await self.probe(0, PROBE)
        return props["total_slots"], digest(props["build_info"], props["model_path"], computed)

    async def probe(self, slot: int, prompt: str) -> list[tuple[int, float]]:
        """Have the slot read a prompt. Gives the likeliest next tokens, with their logprobs."""
        probe = {"prompt": prompt, "n_predict": 1, "n_probs": 5, "temperature": 0}
        reply = await self._ask("completion", probe | {"id_slot": slot, "cache_prompt": False})
        likeliest = reply["completion_probabilities"][0]["top_logprobs"]
        return [(each["id"], round(each["logprob"], 3)) for each in likeliest]

    async def working_slots(self) -> set[int] | None:
        """The slots that have a call, or None if the server doesn't tell."""
        query = {"model": self._model, "autoload": "false"}
        with suppress(*UNANSWERED):
            async with (
                asyncio.timeout(QUESTION_SECONDS),
                self._server.open("GET", "../slots", params=query) as response,
            ):
                return {slot["id"] for slot in await response.json() if slot["is_processing"]}
        return None

    async def save(self, slot: int, name: str) -> Written:
        reply = await self._ask(f"slots/{slot}", {"filename": name}, action="save")
        return Written(reply["n_saved"], reply["n_written"])

    async def restore(self, slot: int, name: str) -> None:
        await self._ask(f"slots/{slot}", {"filename": name}, action="restore")

    async def erase(self, slot: int) -> None:
        await self._ask(f"slots/{slot}", {}, action="erase")

    async def rewind(self, slot: int, request: Json, *, awaits_tool: bool) -> int:
        """Take the slot back to where the conversation's next prompt will differ from its last.

        A recurrent state is of use only to a prompt that continues all of it. The server goes back
        to a checkpoint for this, which older builds leave out of the file. Gives the tokens left.
        """
        sequel = [*request["messages"], *(_TOOL_TURN if awaits_tool else _USER_TURN)]
        last = await self.tokens_of(request)
        later = await self.tokens_of(request | {"messages": sequel})
        pairs = takewhile(lambda pair: pair[0] == pair[1], zip(last, later, strict=False))
        # The last shared token could join with the real reply's first characters.
        shared = [token for token, _ in pairs][:-1]
        await self.read(slot, shared)
        return len(shared)

    async def read(self, slot: int, tokens: list[int]) -> int:
        """Make the slot hold these tokens. Gives how many of them it has taken from its cache."""
        body = {"prompt": tokens, "n_predict": 0, "id_slot": slot}
        return int((await self._ask("completion", body))["timings"]["cache_n"])

    async def tokens_of(self, request: Json) -> list[int]:
        asked = {name: request[name] for name in _FOR_THE_TEMPLATE if name in request}
        text = (await self._ask("apply-template", asked))["prompt"]
        return list((await self._ask("tokenize", {"content": text, "add_special": True}))["tokens"])

    async def _ask(self, path: str, body: Json | None, **query: str) -> Json:
        """A router must not load the model for this, behind the queue's back."""
        if body is not None:
            body = body | {"model": self._model}
        async with asyncio.timeout(_SECONDS):
            return await self._server.ask(f"../{path}", body, params=query | {"autoload": "false"})
