"""Listed prices, from the genai-prices library."""

import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from relaycli.backends.registry import PROVIDERS
from relaycli.core.rates import Rates, Tiers
from relaycli.plumbing.jsontext import json_bytes, parse_json
from relaycli.plumbing.storage import cache_folder, replacing

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import TieredPrices

# Some prices change with the date, or with the time of day.
_VALID_SECONDS = 1800


def listed_rates(provider: str, model: str) -> Rates | None:
    """Return a model's prices as they are now, if they are known."""
    price_list = PROVIDERS[provider].price_list if provider in PROVIDERS else None
    return _cached(price_list, model, int(time.time() // _VALID_SECONDS)) if price_list else None


@lru_cache(maxsize=128)
def _cached(price_list: str, model: str, period: int) -> Rates | None:
    """Importing the library would take a third of a whole run, so what it says is kept on disk."""
    package = find_spec("genai_prices")
    assert package and package.origin  # noqa: PT018
    stamp = f"{period} {Path(package.origin).stat().st_mtime_ns}"
    name = hashlib.sha256(json_bytes([price_list, model])).hexdigest()[:16]
    # An estimate is never worth a failure: a damaged or unwritable cache only costs time.
    with suppress(OSError, ValueError, TypeError):
        kept_stamp, kept = parse_json((cache_folder("prices") / f"{name}.json").read_bytes())
        if kept_stamp == stamp:
            return Rates(*kept) if kept else None
    rates = _look_up(price_list, model)
    with suppress(OSError), replacing(cache_folder("prices") / f"{name}.json") as file:
        file.write(json_bytes([stamp, rates and list(rates)]))
    return rates


def _look_up(price_list: str, model: str) -> Rates | None:
    from genai_prices.data_snapshot import get_snapshot

    vendor: str | None = price_list
    if price_list == "litellm":
        head, slash, rest = model.partition("/")
        vendor, model = (head, rest) if slash else (None, model)
    try:
        _, found = get_snapshot().find_provider_model(model, None, vendor, None)
    except LookupError:
        return None
    prices = found.get_prices(datetime.now(UTC))
    if prices.input_mtok is None or (prices.output_mtok is None and "embed" not in model):
        return None
    return Rates(
        input=_tiers(prices.input_mtok),
        output=_tiers(prices.output_mtok) or [(0, 0)],
        cache_read=_tiers(prices.cache_read_mtok),
        cache_write=_tiers(prices.cache_write_mtok),
        cache_write_1h=_tiers(prices.cache_write_1h_mtok),
        usd_a_request=sum(rate for _, rate in _tiers(prices.requests_kcount)[:1]) / 1000,
    )


def _tiers(price: "Decimal | TieredPrices | None") -> Tiers:
    from genai_prices.types import TieredPrices

    if isinstance(price, TieredPrices):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return [] if price is None else [(0, float(price))]
