"""An account's rate limit, as a token bucket."""

import math
import threading


class Bucket:
    """`style` says how it reports itself: as OpenAI does, in a misleading way, or not at all."""

    def __init__(self, clock, per_second=20, capacity=20, unit="requests", style="openai"):
        self.per_second, self.capacity, self.unit, self.style = per_second, capacity, unit, style
        self.refusals = 0
        self._clock = clock
        self._level, self._at = capacity, clock()
        self._lock = threading.Lock()

    def take(self, tokens):
        """Return whether the call is accepted, and the response's headers."""
        with self._lock:
            now, cost = self._clock(), tokens if self.unit == "tokens" else 1
            self._level = min(self.capacity, self._level + (now - self._at) * self.per_second)
            self._at, is_accepted = now, self._level >= cost
            self._level -= cost * is_accepted
            self.refusals += not is_accepted
            wait = math.ceil((cost - self._level) / self.per_second)
            return is_accepted, self._headers() | (
                {} if is_accepted else {"retry-after": str(wait)}
            )

    def _headers(self):
        to_full = (self.capacity - self._level) / self.per_second
        figures = {
            "limit": self.per_second * 60 if self.style == "per minute" else self.capacity,
            "remaining": int(self._level),
            "reset": f"{math.ceil(to_full)}s"
            if self.style == "rounded"
            else f"{to_full * 1000:.0f}ms",
        }
        named = {f"x-ratelimit-{name}-{self.unit}": str(n) for name, n in figures.items()}
        return named if self.style else {}
