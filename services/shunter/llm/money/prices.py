"""What a model costs."""

from dataclasses import dataclass
from decimal import Decimal


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal
    above: "tuple[int, Price] | None" = None
    """The price of a whole call whose prompt has more tokens than this."""

    def of(self, prompt_tokens: int, completion_tokens: int) -> Decimal:
        if self.above and prompt_tokens > self.above[0]:
            return self.above[1].of(prompt_tokens, completion_tokens)
        return (prompt_tokens * self.input + completion_tokens * self.output) / 10**6


FREE = Price(Decimal(0), Decimal(0))
