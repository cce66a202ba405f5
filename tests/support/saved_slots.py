"""Conversations with a model of random weights, which tell what a real llama.cpp has read."""

import random

import openai
import psutil

from .system import TOKEN

HISTORY, NEW = 1500, 300
"""Each character is a token, and four turns have fewer than NEW. So small a model reads a turn
sooner than it saves a slot, so the queue may leave the last few unsaved."""

ARGUMENTS = ["--threads", "1", "--threads-batch", "1", "--flash-attn", "off"]
"""On a CPU, flash attention's sums vary a hundred times as much, which could hide a wrong cache."""

_ROUNDING = 0.005
"""The sums depend a little on how a prompt is cut into batches."""


class Chat:
    """A conversation whose text no other has."""

    def __init__(self, system, model, instructions=None, token=TOKEN, size=HISTORY):
        self.url, self.model, self.token = system.status["url"], model, token
        self.messages = [{"role": "system", "content": instructions}] if instructions else []
        self.messages.append({"role": "user", "content": letters(size)})

    def ask(self, headers=None, **fields):
        with openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.token, max_retries=0) as client:
            return client.chat.completions.with_raw_response.create(
                model=self.model,
                messages=self.messages,
                extra_headers=headers,
                logprobs=True,
                top_logprobs=2,
                extra_body={"max_tokens": 12, "seed": 7, "temperature": 0, "ignore_eos": True}
                | fields,
            )

    def turn(self, headers=None, **fields):
        """Gives the tokens that the server has read."""
        self.response = self.ask(headers, **fields)
        reply = self.response.parse()
        self.said = reply.choices[0].message.content
        self.tokens = reply.choices[0].logprobs.content
        self.asked = list(self.messages)
        self.messages.append({"role": "assistant", "content": self.said})
        self.messages.append({"role": "user", "content": letters(20)})
        return reply.timings["prompt_n"]

    def is_as_after_a_fresh_read(self):
        later, self.messages = self.messages, self.asked
        fresh = self.ask(cache_prompt=False).parse()
        self.messages = later
        assert fresh.timings["cache_n"] == 0
        for ours, theirs in zip(self.tokens, fresh.choices[0].logprobs.content, strict=True):
            best, second = theirs.top_logprobs
            if abs(ours.logprob - theirs.logprob) > _ROUNDING:
                return False
            if ours.token != theirs.token:  # Rounding may decide a tie either way.
                return best.logprob - second.logprob < _ROUNDING
        return True


_CHANCE = random.Random(1)


def letters(count):
    return "".join(_CHANCE.choices("abcdefghij", k=count))


def servers(system):
    return [p for p in psutil.process_iter() if is_server(p, system)]


def is_server(process, system):
    try:
        words = process.cmdline()
    except psutil.Error:
        return False
    return bool(words) and words[0].endswith("llama-server") and str(system.folder) in str(words)
