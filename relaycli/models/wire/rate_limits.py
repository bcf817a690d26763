"""Rate limits and waits, from wherever each provider writes them."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime

from relaycli.core.allowance import Allowance, Unit
from relaycli.core.durations import DURATION_PART, parse_duration

_UNITS: dict[str, Unit] = {
    "input-tokens": "input_tokens",
    "output-tokens": "output_tokens",
    "tokens": "tokens",
}
_WINDOW = r"-(?:(\d+)-)?(second|minute|hour|day|month)\b"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "month": 30 * 86_400}
# Larger numbers are points in time: in seconds, and then in milliseconds.
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12


def allowances(headers: Mapping[str, str]) -> list[Allowance]:
    """Read the limits in a response's headers, whose names are in lower case."""
    found = []
    for name in headers:
        if "ratelimit" in name and "remaining" in name:
            with suppress(KeyError, ValueError, ArithmeticError):
                allowance = _allowance(headers, name)
                if 0 <= allowance.remaining <= allowance.limit:  # Azure has sent -1.
                    found.append(allowance)
    return found


def _allowance(headers: Mapping[str, str], name: str) -> Allowance:
    """Read one limit, given the name of its "remaining" header."""
    limit, remaining = float(headers[name.replace("remaining", "limit")]), float(headers[name])
    unit: Unit = next((unit for word, unit in _UNITS.items() if word in name), "requests")
    window = None
    if period := headers.get(name.replace("remaining", "renewalperiod")):
        window = float(period)
    elif named := re.search(_WINDOW, name):
        window = int(named[1] or 1) * _SECONDS[named[2]]
    reset = headers.get(name.replace("remaining", "reset"))
    if reset is None:
        return Allowance(unit, limit, remaining, (window or 60) * (limit - remaining) / limit)
    seconds = _seconds_until(reset)
    if reset.isdigit() and float(reset) < _EPOCH_SECONDS and name.endswith(("requests", "tokens")):
        # Azure's limits are by the minute, and some of its resets in milliseconds.
        window = window or 60
        seconds = seconds / 1000 if seconds > window else seconds
    return Allowance(unit, limit, remaining, min(seconds, window or seconds))


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """The wait that a response asks for, whether in milliseconds, in seconds or as a date."""
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after-ms", "")) / 1000)
    with suppress(ValueError):
        return max(0.0, float(headers.get("retry-after", "")))
    with suppress(ValueError, OverflowError):
        until = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, until.timestamp() - time.time())
    return None


def implied_wait(body: str, headers: Mapping[str, str]) -> float | None:
    """The wait that a 429 implies when it has no `Retry-After`."""
    # Gemini says to retry in half a minute even when the day's quota is spent.
    if re.search(r"quotaId\W+\w*PerDay", body):
        return _seconds_to_midnight_pacific()
    # OpenRouter may put its header in the body.
    in_body = re.search(r"(?i)x-ratelimit-reset\W+(\d+)", body)
    with suppress(ValueError, OverflowError):
        return _seconds_until(in_body[1] if in_body else headers.get("x-ratelimit-reset", ""))
    if named := re.search(rf"(?:retryDelay\W+|try again in )((?:{DURATION_PART})+)", body):
        return parse_duration(named[1])
    return None


def _seconds_until(reset: str) -> float:
    with suppress(ValueError):
        return parse_duration(reset)
    try:
        moment = float(reset)
    except ValueError:
        return max(0.0, datetime.fromisoformat(reset).timestamp() - time.time())
    if moment >= _EPOCH_MILLISECONDS:
        moment /= 1000
    return max(0.0, moment - time.time() if moment >= _EPOCH_SECONDS else moment)


def _seconds_to_midnight_pacific() -> float:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        now = datetime.now(ZoneInfo("America/Los_Angeles"))
    except ZoneInfoNotFoundError:
        return timedelta(days=1).total_seconds()
    midnight = (now + timedelta(days=1)).replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight.timestamp() - now.timestamp()
