"""Estimated prices, from the table that ships inside litellm. litellm itself is not imported."""

import json
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from relaycli.backends.registry import PROVIDERS
from relaycli.plumbing.jsontext import json_bytes
from relaycli.plumbing.storage import cache_folder, replacing

_TABLE = "model_prices_and_context_window_backup.json"

_Prices = dict[str, list[float]]


def estimated_prices(provider: str, model: str) -> tuple[float, float] | None:
    """USD for a million input tokens and for a million output tokens, if they are known."""
    prefix = PROVIDERS[provider].price_prefix if provider in PROVIDERS else None
    prices = None if prefix is None else _prices().get(prefix + model)
    return (prices[0], prices[1]) if prices else None


@cache
def _prices() -> _Prices:
    package = find_spec("litellm")
    if package is None or package.origin is None:
        return {}
    table = Path(package.origin).with_name(_TABLE)
    # An estimate is never worth a failure: a damaged or unwritable cache only costs time.
    with suppress(OSError, ValueError):
        return dict(json.loads(_extract_path(table).read_bytes()))
    prices: _Prices = {}
    with suppress(OSError):
        prices = _extract(table)
        with replacing(_extract_path(table)) as file:
            file.write(json_bytes(prices))
    return prices


def _extract_path(table: Path) -> Path:
    version = table.stat()
    return cache_folder("prices") / f"{version.st_size}-{version.st_mtime_ns}.json"


def _extract(table: Path) -> _Prices:
    prices: _Prices = {}
    for name, entry in json.loads(table.read_bytes()).items():
        costs = [entry.get("input_cost_per_token"), entry.get("output_cost_per_token")]
        # The table also writes zero for a price that it does not know.
        if entry.get("mode") in ("chat", "responses") and all(costs):
            prices[name] = [round(cost * 1e6, 6) for cost in costs]
            if "/" not in name:
                prices.setdefault(f"{entry.get('litellm_provider')}/{name}", prices[name])
                if str(entry.get("litellm_provider")).startswith("bedrock"):
                    prices.setdefault(f"bedrock/{name}", prices[name])
    return prices
