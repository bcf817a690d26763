"""Ending a reply's text at a stop sequence, for back ends that take none or ignore them."""

from collections.abc import Callable, Sequence

from relaycli.core.types import ModelInvocationResult, unsupported_option


def up_to_stop(reply: ModelInvocationResult, stops: Sequence[str]) -> ModelInvocationResult:
    """Return the reply as a server that heeds `stops` would have given it."""
    warnings = [w for w in reply.warnings or () if w != unsupported_option("stop_sequences")]
    reply = reply.replace(warnings=warnings or None)
    end = _first_stop(reply.output_text, stops)
    if end is None or reply.refused:
        return reply
    reply = reply.replace(output_text=reply.output_text[:end])
    if reply.tool_calls:
        return reply
    # The provider's state may hold the whole text.
    return reply.replace(stop_reason="stop_sequence", provider_state=None)


class StopFilter:
    """Passes on streamed text up to the first stop sequence."""

    def __init__(self, on_text: Callable[[str], object], stops: Sequence[str]) -> None:
        self._on_text = on_text
        self._stops = stops
        self._longest = max(map(len, stops))
        self._held = ""
        self._has_stopped = False

    def feed(self, piece: str) -> None:
        if self._has_stopped:
            return
        text = self._held + piece
        # Hold back an end that may turn out to be the start of a stop sequence.
        undecided = max(len(text) - self._longest + 1, 0)
        while undecided < len(text) and not self._may_begin_stop(text[undecided:]):
            undecided += 1
        end = _first_stop(text, self._stops)
        if end is not None and end <= undecided:
            self._has_stopped = True
            self._pass_on(text[:end])
            self._held = ""
        else:
            self._pass_on(text[:undecided])
            self._held = text[undecided:]

    def close(self) -> None:
        self._pass_on(self._held[: _first_stop(self._held, self._stops)])

    def _may_begin_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)

    def _pass_on(self, text: str) -> None:
        if text:
            self._on_text(text)


def _first_stop(text: str, stops: Sequence[str]) -> int | None:
    return min((text.index(stop) for stop in stops if stop in text), default=None)
