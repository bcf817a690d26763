"""Formatting tokens, cost and time."""

from relaycli.core.plumbing.text import counted
from relaycli.core.types import ModelInvocationResult
from relaycli.engine.pricing import Bill


def duration(milliseconds: float) -> str:
    """Format a time in milliseconds or seconds."""
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,.1f} s"


def dollars(usd: float) -> str:
    """Format an amount, with more digits if it is below a dollar."""
    return f"${usd:,.2f}" if usd >= 1 else f"${usd:.6f}".rstrip("0").rstrip(".")


def cost(bill: Bill) -> str:
    """Format a bill's cost. Empty if no price is known."""
    if bill.unpriced_calls == bill.calls and not bill.usd:
        return ""
    figure = dollars(bill.usd)
    if bill.unpriced_calls:
        figure += f" + {counted(bill.unpriced_calls, 'call')} of unknown price"
    if bill.abandoned_calls:
        figure += f", with {counted(bill.abandoned_calls, 'abandoned call')}"
    return f"about {figure}" if bill.is_estimate else figure


def tokens(bill: Bill) -> str:
    """Format a bill's input and output tokens. Empty if none were reported."""
    if not bill.prompt_tokens and not bill.output_tokens:
        return ""
    return f"{bill.prompt_tokens:,} → {bill.output_tokens:,} tokens"


def caching(bill: Bill) -> str:
    """Say how much was read from the provider's prompt cache, and what that saved, if anything."""
    if not bill.cache_read_tokens:
        return ""
    saving = f", saving {dollars(bill.cache_saving_usd)}" if bill.cache_saving_usd > 0 else ""
    return f"{bill.cache_read_tokens:,} tokens cached{saving}"


def exchanges(number: int, failed: int) -> str:
    """Count a program's exchanges. Empty if there are none."""
    if not number:
        return ""
    return counted(number, "HTTP request") + (f" ({failed:,} failed)" if failed else "")


def replayed(count: int, *, from_cassette: bool) -> str:
    """Format how many answers were replayed, as a suffix. Empty if none were."""
    origin = "the cassette" if from_cassette else "the cache; --fresh ignores it"
    return f" ({count:,} from {origin})" if count else ""


def joined(*parts: str) -> str:
    """Join the parts that are not empty with dots."""
    return " · ".join(filter(None, parts))


def usage(bill: Bill) -> str:
    """Format a bill's tokens and cost."""
    return joined(tokens(bill), cost(bill))


def totals(bill: Bill) -> str:
    """Format a bill's tokens, cost and time."""
    return joined(usage(bill), duration(bill.latency_ms))


def model_label(reply: ModelInvocationResult) -> str:
    """Name the model that answered, and its profile if that has another name."""
    model = f"{reply.provider}:{reply.model}"
    return model if reply.profile in (None, model) else f"{reply.profile} ({model})"
