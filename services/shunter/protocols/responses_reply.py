"""OpenAI's Responses: the reply, whole and as events."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from shunter.base.text import as_text, compact
from shunter_schemas import Json, RawToolCall, Response, Thought, Usage

from .api import Writer, call_delta, chunk

SIGNED = "signed:"
"""How `encrypted_content` begins when it carries another provider's signed reasoning."""
ENDINGS = ("response.completed", "response.incomplete")

_ECHOED: Json = {"instructions": None, "max_output_tokens": None, "metadata": {}, "tools": []}
_ECHOED |= {"parallel_tool_calls": True, "tool_choice": "auto", "temperature": None, "top_p": None}
_CUT_BY = {"length": "max_output_tokens", "content_filter": "content_filter"}
# For each kind of item that has text: its list of parts, the part's type, and its events' names.
_TEXT_OF = {
    "message": ("content", "output_text", "content_part", "output_text"),
    "reasoning": ("summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text"),
}
_FIELD_OF = {"function_call": "arguments", "custom_tool_call": "input"}
_OWN_ITEM_ID = re.compile(r"(?:msg|rs|fc|ctc)_([0-9a-f]{32})\d{1,4}")


def response_of_item(item_id: object) -> str | None:
    """The id of the response that has this item, if Shunter has written it."""
    found = _OWN_ITEM_ID.fullmatch(str(item_id))
    return f"resp_{found[1]}" if found else None


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def outline(body: Json, id: str, status: str) -> Json:
    """A response without its output."""
    head = {"id": f"resp_{id}", "object": "response", "created_at": int(time.time())}
    echoed = {
        name: usual if body.get(name) is None else body[name] for name, usual in _ECHOED.items()
    }
    empty: Json = {"output": [], "error": None, "incomplete_details": None, "usage": None}
    return head | {"status": status, "model": body.get("model", "")} | echoed | empty


class ResponseWriter(Writer):
    def __init__(self, body: Json, id: str) -> None:
        super().__init__(body, id)
        self._outline = outline(body, id, "in_progress")
        self._numbers = count()
        self._begun = False
        self._output: list[Json] = []
        self._open: str | None = None
        self._pieces: list[str] = []

    def piece(self, text: str, reasoning: str) -> list[Json]:
        events = self._beginning()
        for kind, piece in (("reasoning", reasoning), ("message", text)):
            if piece:
                events += self._enter(kind)
                self._pieces.append(piece)
                events.append(self._about_text(f"{_TEXT_OF[kind][3]}.delta", delta=piece))
        return events

    def signed(self, thought: Thought) -> list[Json]:
        signed = {"encrypted_content": SIGNED + compact([thought.model_dump()])}
        return [*self._beginning(), *self._enter("reasoning"), *self._leave(signed)]

    def begin_call(self, id: str, name: str) -> list[Json] | None:
        """A custom tool's input is a part of the arguments, and so known only at their end."""
        if self._tool_named(name)[1]["type"] == "custom":
            return None
        events = [*self._beginning(), *self._leave({})]
        events.append(self._add_call(self.next_call_id(id), name))
        self._open, self._pieces = "function_call", []
        return events

    def arguments(self, text: str) -> list[Json]:
        self._pieces.append(text)
        return [self._about_item("function_call_arguments.delta", delta=text)]

    def ending(self, response: Response) -> list[Json]:
        # A client runs a call as soon as it is done, so none is done that may be cut off.
        is_cut = response.finish_reason in _CUT_BY
        if is_cut and self._open == "function_call":
            self._open = None
            self._output.pop()
        events = [*self._beginning(), *self._leave({})]
        for call in () if is_cut else self.calls(response)[self.calls_begun :]:
            events += self._call(call)
        cut_by = _CUT_BY.get(response.finish_reason or "")
        self._outline = self._outline | {
            "status": "incomplete" if cut_by else "completed",
            "incomplete_details": cut_by and {"reason": cut_by},
            "output": self._output,
            "usage": response.usage and _usage(response.usage),
        }
        return [*events, self._event(self._outline["status"], response=self._outline)]

    def whole(self, response: Response) -> Json:
        self.ending(response)
        return self._outline

    def _beginning(self) -> list[Json]:
        begun, self._begun = self._begun, True
        kinds = () if begun else ("created", "in_progress")
        return [self._event(kind, response=self._outline) for kind in kinds]

    def _enter(self, kind: str) -> list[Json]:
        if self._open == kind:
            return []
        events = self._leave({})
        self._open, self._pieces = kind, []
        parts, _, part_event, _ = _TEXT_OF[kind]
        own = {"role": "assistant", "status": "in_progress"} if kind == "message" else {}
        events.append(self._add({"type": kind, **own, parts: []}, "msg" if own else "rs"))
        return [*events, self._about_text(f"{part_event}.added", part=self._part(""))]

    def _leave(self, more: Json) -> list[Json]:
        if self._open is None:
            return []
        if self._open == "function_call":
            self._open = None
            return self._finish_call("".join(self._pieces) or "{}")
        parts, _, part_event, text_event = _TEXT_OF[self._open]
        part = self._part(text := "".join(self._pieces))
        events = [self._about_text(f"{text_event}.done", text=text)]
        events.append(self._about_text(f"{part_event}.done", part=part))
        self._open = None
        return [*events, self._done({parts: [part], **more})]

    def _part(self, text: str) -> Json:
        own: Json = {"annotations": []} if self._open == "message" else {}
        return {"type": _TEXT_OF[str(self._open)][1], "text": text, **own}

    def _call(self, call: RawToolCall) -> list[Json]:
        added, value = self._add_call(call.id, call.name), call.arguments or "{}"
        kind = added["item"]["type"]
        if kind == "custom_tool_call":
            with suppress(ValueError, KeyError, TypeError):
                value = as_text(json.loads(value)["input"])
        delta = self._about_item(f"{kind}_{_FIELD_OF[kind]}.delta", delta=value)
        return [added, delta, *self._finish_call(value)]

    def _add_call(self, id: str, name: str) -> Json:
        namespace, tool = self._tool_named(name)
        kind, prefix = (
            ("custom_tool_call", "ctc") if tool["type"] == "custom" else ("function_call", "fc")
        )
        item = {"type": kind, "call_id": id, "name": tool["name"], "status": "in_progress"}
        item |= {"namespace": namespace} if namespace else {}
        return self._add(item | {_FIELD_OF[kind]: ""}, prefix)

    def _finish_call(self, value: str) -> list[Json]:
        item = self._output[-1]
        field = _FIELD_OF[item["type"]]
        whole = self._about_item(
            f"{item['type']}_{field}.done", name=item["name"], **{field: value}
        )
        return [whole, self._done({field: value})]

    def _tool_named(self, name: str) -> tuple[str | None, Json]:
        """With its namespace."""
        return next(
            (each for each in self._tools() if flat_name(each[0], each[1]["name"]) == name),
            (None, {"type": "function", "name": name}),
        )

    def _tools(self) -> Iterator[tuple[str | None, Json]]:
        for tool in self.body.get("tools") or ():
            if tool["type"] == "namespace":
                yield from ((tool.get("name"), t) for t in tool.get("tools") or () if t.get("name"))
            elif tool.get("name"):
                yield None, tool

    def _add(self, item: Json, prefix: str) -> Json:
        self._output.append({"id": f"{prefix}_{self.id}{len(self._output)}", **item})
        return self._event("output_item.added", output_index=self._index, item=self._output[-1])

    def _done(self, fields: Json) -> Json:
        status = {"status": "completed"} if "status" in self._output[-1] else {}
        self._output[-1] = self._output[-1] | fields | status
        return self._event("output_item.done", output_index=self._index, item=self._output[-1])

    @property
    def _index(self) -> int:
        return len(self._output) - 1

    def _about_text(self, kind: str, **fields: Any) -> Json:
        own: Json = {"content_index": 0, "logprobs": []}
        return self._about_item(
            kind, **(own if self._open == "message" else {"summary_index": 0}), **fields
        )

    def _about_item(self, kind: str, **fields: Any) -> Json:
        return self._event(kind, item_id=self._output[-1]["id"], output_index=self._index, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens or 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens,
    }


def chunk_of(document: Json) -> Json:
    """All is read from the finished response."""
    match document:
        case {"type": str(kind), "response": response} if kind in ENDINGS:
            return chunk_of(response)
        case {"type": "response.failed", "response": response}:
            return {"error": response.get("error") or "The response failed."}
        case {"object": "response", "output": output}:
            parts = [
                p for item in output for p in (item.get("content") or item.get("summary") or ())
            ]
            uses = (item for item in output if "call_id" in item)
            said = chunk(
                "length" if document.get("status") == "incomplete" else "stop",
                content="".join(p["text"] for p in parts if p["type"] == "output_text"),
                reasoning_content="".join(
                    p.get("text", "") for p in parts if p["type"] != "output_text"
                ),
                tool_calls=[
                    call_delta(
                        n,
                        u["call_id"],
                        u.get("name", u["type"]),
                        u.get("arguments", u.get("input")),
                    )
                    for n, u in enumerate(uses)
                ],
            )
            return said | {
                "model": document.get("model"),
                "usage": _reported(document.get("usage") or {}),
            }
    return {}


def _reported(usage: Json) -> Json:
    return {
        "prompt_tokens": usage.get("input_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
        "completion_tokens": usage.get("output_tokens"),
        "completion_tokens_details": usage.get("output_tokens_details"),
    }
