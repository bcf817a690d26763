"""Tokens, cost and time, as people read them."""

from relaycli.core.types import ModelInvocationResult
from relaycli.engine.pricing import Bill


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def cost(bill: Bill) -> str:
    """Empty where no price is known."""
    if bill.unpriced_calls == bill.calls:
        return ""
    figure = f"${bill.usd:,.2f}" if bill.usd >= 1 else f"${bill.usd:.6f}".rstrip("0").rstrip(".")
    if bill.unpriced_calls:
        figure += f" + {counted(bill.unpriced_calls, 'call')} of unknown price"
    return f"about {figure}" if bill.is_estimate else figure


def tokens(bill: Bill) -> str:
    if not bill.input_tokens and not bill.output_tokens:
        return ""
    return f"{bill.input_tokens:,} → {bill.output_tokens:,} tokens"


def joined(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def totals(bill: Bill) -> str:
    return joined(tokens(bill), cost(bill), duration(bill.latency_ms))


def speaker(reply: ModelInvocationResult) -> str:
    model = f"{reply.provider}:{reply.model}"
    return model if reply.profile in (None, model) else f"{reply.profile} ({model})"
