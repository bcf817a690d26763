"""The part of the `relay` fixture that is about captured calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from . import CAPTURE, CaptureError

if TYPE_CHECKING:
    from typing import Self

    import pytest

    from .capturing import Capture


class ToolCall(NamedTuple):
    """A call that a model asked for."""

    name: str
    input: Any


class CapturedCall(NamedTuple):
    """One exchange, in the same terms for every provider. Its request is masked."""

    route: str
    status: int
    model: str
    body: Any
    """The request's JSON."""
    messages: list[dict[str, str]]
    """Each has a `role` and its `text`."""
    text: str
    tool_calls: list[ToolCall]


class CaptureFixture:
    """Lists a test's captured calls, makes them fail, and makes up their replies."""

    _error: type[Exception] = CaptureError

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._capture = cast("Capture | None", request.config.pluginmanager.get_plugin(CAPTURE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Called when the test has ended."""

    @property
    def calls(self) -> list[CapturedCall]:
        """This test's captured calls so far, in the order in which they were answered."""
        return [
            CapturedCall(tool_calls=[ToolCall(**each) for each in call.pop("toolCalls")], **call)
            for call in self._ask("GET", "calls")["calls"]
        ]

    def fail(self, status: int, times: int = 1) -> None:
        """Make the next captured calls fail with this HTTP status, in their provider's shape."""
        if not 400 <= status <= 599 or times < 1:
            raise self._error("relay.fail takes a status from 400 to 599, and times of 1 or more")
        self._ask("POST", "fail", status=status, times=times)

    def reply(self, text: str = "", tool_calls: Iterable[object] = ()) -> None:
        """Give the next captured call this reply, in its provider's format. It is not recorded.

        A tool call is a pair of a name and its arguments, or a dict with `name` and `input`.
        """
        calls = [_as_tool_call(each) for each in tool_calls]
        if not isinstance(text, str) or None in calls:
            raise self._error(
                'relay.reply takes a text, and tool_calls such as [("search", {"q": "tides"})]'
            )
        self._ask("POST", "reply", text=text, toolCalls=calls)

    def cut(self, after: int) -> None:
        """Make the next captured stream break off after this many events."""
        if after < 0:
            raise self._error("relay.cut takes a number of events, 0 or more")
        self._ask("POST", "cut", after=after)

    def _ask(self, method: str, name: str, **fields: object) -> Any:
        if not self._capture:
            raise self._error(f"relay.{name} needs --relay-capture, or relay_capture = true")
        return self._capture.ask(method, name, **fields)


def _as_tool_call(given: object) -> dict[str, Any] | None:
    if isinstance(given, dict) and given.keys() <= {"name", "input", "arguments"}:
        given = given.get("name"), given.get("input", given.get("arguments", {}))
    if not (isinstance(given, (tuple, list)) and len(given) == 2):
        return None
    name, arguments = given
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        return None
    return {"name": name, "input": arguments}
