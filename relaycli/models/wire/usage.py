"""Usage in OpenAI's two formats, with the places where other servers put their figures."""

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelUsage
from relaycli.models.wire.members import amount, count

_TICKS_PER_USD = 1e10


def read_usage(usage: JsonObject, sent: str, received: str) -> ModelUsage:
    """Read a usage object. `sent` and `received` are the format's names for the two counts."""
    details, output_details = usage.get(f"{sent}_details"), usage.get(f"{received}_details")
    return ModelUsage(
        input_tokens=count(usage, sent),
        output_tokens=count(usage, received),
        total_tokens=count(usage, "total_tokens"),
        cache_read_tokens=_largest(
            count(details, "cached_tokens"),
            count(usage, "prompt_cache_hit_tokens"),
            count(usage, "cache_read_input_tokens"),
            count(usage, "cached_tokens"),
            count(usage, "num_cached_tokens"),
        ),
        cache_write_tokens=_largest(
            count(details, "cache_write_tokens"),
            count(details, "cache_creation_tokens"),
            count(usage, "cache_creation_input_tokens"),
        ),
        reasoning_tokens=count(output_details, "reasoning_tokens")
        or count(usage, "reasoning_tokens")
        or None,
        input_audio_tokens=count(details, "audio_tokens") or None,
        output_audio_tokens=count(output_details, "audio_tokens") or None,
        output_image_tokens=count(output_details, "image_tokens") or None,
        web_searches=count(details, "web_search_requests") or None,
        cost_usd=reported_cost(usage),
    )


def _largest(*counts: int | None) -> int | None:
    return max((each for each in counts if each is not None), default=None)


def reported_cost(usage: JsonObject) -> float | None:
    """Return the dollars that a usage object reports, if any."""
    charged = amount(usage, "cost")
    # OpenRouter's `cost` includes the upstream charge, unless that went to the user's own key.
    upstream = amount(usage.get("cost_details"), "upstream_inference_cost")
    if upstream and (usage.get("is_byok") or not charged):
        return (charged or 0) + upstream
    if charged is not None:
        return charged
    ticks = amount(usage, "cost_in_usd_ticks")
    if ticks is not None:
        return ticks / _TICKS_PER_USD
    return amount(usage.get("cost"), "total_cost") or amount(usage, "estimated_cost")
