"""Listed prices, from the genai-prices library."""

import hashlib
import time
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.core.plumbing.jsontext import json_bytes, parse_json
from relaycli.core.plumbing.storage import cache_folder, replacing
from relaycli.core.rates import Rates, Tiers
from relaycli.models.backends.registry import price_list_of

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import TieredPrices

# Some prices change with the date, or with the time of day.
_VALID_SECONDS = 1800
# The library's names for the prices of `Rates.apart`.
_PRICE_OF_TOKENS = {
    "input_audio_tokens": "input_audio_mtok",
    "output_audio_tokens": "output_audio_mtok",
    "output_image_tokens": "output_image_mtok",
    "reasoning_tokens": "output_reasoning_mtok",
}
_PRICE_OF_A_THOUSAND = {
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
}
# Where litellm and the library have different names for a vendor.
_VENDORS = {
    "vertex_ai": "google",
    "gemini": "google",
    "bedrock": "aws",
    "azure_ai": "azure",
    "xai": "x-ai",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}


def listed_rates(provider: str, model: str, tier: str | None = None) -> Rates | None:
    """Return a model's prices as they are now, in a service tier, if they are known."""
    price_list = price_list_of(provider)
    period = int(time.time() // _VALID_SECONDS)
    return _cached_rates(price_list, model, tier, period) if price_list else None


def listed_prices(provider: str, model: str) -> tuple[float, float] | None:
    """Return the dollars for a million tokens in and out. For many models, so nothing is stored."""
    price_list = price_list_of(provider)
    rates = _look_up(price_list, model, None) if price_list else None
    return rates and (rates.input[0][1], rates.output[0][1])


@lru_cache(maxsize=128)
def _cached_rates(price_list: str, model: str, tier: str | None, period: int) -> Rates | None:
    """Look rates up through a cache on disk, since the library is slow to import."""
    package = find_spec("genai_prices")
    assert package and package.origin  # noqa: PT018
    stamp = f"{period} {Path(package.origin).stat().st_mtime_ns}"
    name = f"{hashlib.sha256(json_bytes([price_list, model, tier])).hexdigest()[:16]}.json"
    # An estimate is never worth a failure: a damaged or unwritable cache only costs time.
    with suppress(OSError, ValueError, TypeError):
        cached_stamp, cached = parse_json((cache_folder("prices") / name).read_bytes())
        if cached_stamp == stamp:
            return Rates(*cached) if cached else None
    rates = _look_up(price_list, model, tier)
    with suppress(OSError), replacing(cache_folder("prices") / name) as file:
        file.write(json_bytes([stamp, rates and list(rates)]))
    return rates


def _look_up(price_list: str, model: str, tier: str | None) -> Rates | None:
    from genai_prices import Usage, calc_price

    vendor: str | None = price_list
    if price_list == "litellm":
        head, slash, rest = model.partition("/")
        vendor, model = (_VENDORS.get(head, head), rest) if slash else (None, model)
    try:
        prices = standard = calc_price(Usage(), model, provider_id=vendor).model_price
    except LookupError:
        return None
    if tier:
        context = {"service_tier": tier, "speed": tier}
        prices = calc_price(Usage(), model, provider_id=vendor, price_context=context).model_price
        if prices == standard:  # That is the library's answer for a tier that it does not know.
            return None

    def tiers(name: str, times: int = 1) -> Tiers:
        return [(above, rate * times) for above, rate in _tiers(getattr(prices, name, None))]

    if not tiers("input_mtok") or not (tiers("output_mtok") or "embed" in model):
        return None
    apart = {count: tiers(name) for count, name in _PRICE_OF_TOKENS.items()}
    apart |= {count: tiers(name, 1000) for count, name in _PRICE_OF_A_THOUSAND.items()}
    return Rates(
        input=tiers("input_mtok"),
        output=tiers("output_mtok") or [(0, 0)],
        cache_read=tiers("cache_read_mtok"),
        cache_write=tiers("cache_write_mtok"),
        cache_write_1h=tiers("cache_write_1h_mtok"),
        usd_a_request=sum(rate for _, rate in tiers("requests_kcount")[:1]) / 1000,
        apart={count: price for count, price in apart.items() if price},
    )


def _tiers(price: "Decimal | TieredPrices | None") -> Tiers:
    from genai_prices.types import TieredPrices

    if isinstance(price, TieredPrices):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return [] if price is None else [(0, float(price))]
