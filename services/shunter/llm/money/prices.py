"""The price of a model."""

from dataclasses import dataclass, field
from decimal import Decimal

from shunter_schemas import Usage

_USUAL_WRITE = Decimal("1.25")  # What Anthropic asks, for a cache that lasts five minutes.
_HOUR_WRITE = 2


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal
    above: "tuple[int, Price] | None" = None
    """The price of a whole call whose prompt has more tokens than this."""
    cached: Decimal | None = field(default=None, compare=False)
    """The price of input that is read from the cache. If unknown, it is that of any other input."""
    cache_write: Decimal | None = field(default=None, compare=False)

    def of(self, prompt: int, completion: int, cached: int = 0, written: int = 0) -> Decimal:
        """`cached` and `written` are parts of the prompt's tokens."""
        if self.above and prompt > self.above[0]:
            return self.above[1].of(prompt, completion, cached, written)
        input = (
            max(prompt - cached - written, 0) * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.cache_write or self.input * _USUAL_WRITE)
        )
        return (input + completion * self.output) / 10**6

    def of_usage(self, usage: Usage) -> Decimal:
        parts = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        usual = self.of(usage.prompt_tokens, usage.completion_tokens, *parts)
        return usual + self.for_an_hour(usage.hour_cache_write_tokens or 0)

    def for_an_hour(self, written: int) -> Decimal:
        """The extra cost of keeping these tokens cached for an hour."""
        return written * self.input * (_HOUR_WRITE - _USUAL_WRITE) / 10**6


FREE = Price(Decimal(0), Decimal(0))
