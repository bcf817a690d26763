"""A function gives the same result whether or not it is async."""

import anyio
import pytest

import relaycli
from relaycli import IncompleteAnswerError
from tests.support.upstream import Reply

HOOKS = ("on_text", "on_reasoning", "on_tool_call", "on_tool_result", "on_step_finish")


def as_async(function):
    async def call(value):
        await anyio.sleep(0.01)
        return function(value)

    return call


either = pytest.mark.parametrize("kind", [lambda own: own, as_async], ids=["sync", "async"])


def invert(value):
    return 1 / value


@either
def test_tools_approval_and_hooks(server, kind):
    calls = [("invert", {"value": 4}), ("invert", {"value": 0}), ("invert", {"value": 9})]
    server.script(Reply(calls=calls), Reply("a quarter", reasoning="hm"))
    seen = {name: [] for name in HOOKS}
    result = relaycli.run_sync(
        "ask",
        "hi",
        tools=[relaycli.function_tool(kind(invert), name="invert", needs_approval=True)],
        approve=kind(lambda call: call.input["value"] != 9),
        **{name: kind(own.append) for name, own in seen.items()},
    )
    assert [each.output for each in result.steps[0].tool_results] == [
        0.25,
        "ZeroDivisionError: division by zero",
        "The user did not allow this call.",
    ]
    assert ("".join(seen["on_text"]), "".join(seen["on_reasoning"])) == ("a quarter", "hm")
    assert [len(seen[name]) for name in HOOKS[2:]] == [3, 3, 2]


@either
def test_a_hook_gets_the_text_of_a_turn_that_fails(server, kind):
    server.script(Reply("half of it", stop="length"))
    pieces = []
    with pytest.raises(IncompleteAnswerError):
        relaycli.run_sync("ask", "hi", on_text=kind(pieces.append))
    assert "".join(pieces) == "half of it"


@either
def test_a_hook_that_raises_ends_the_run(server, kind):
    server.script(Reply("text"))
    with pytest.raises(KeyError):
        relaycli.run_sync("ask", "hi", on_text=kind({}.pop))


def test_a_function_that_cannot_be_awaited_is_refused(server):
    with pytest.raises(TypeError, match="prompt cannot be async"):
        relaycli.recipe("main", as_async(str))
    with pytest.raises(TypeError, match="on_notice cannot be async"):
        relaycli.run_sync("ask", "hi", on_notice=as_async(print))
    with pytest.raises(TypeError, match="is_retryable cannot be async"):
        relaycli.SessionOptions(profile="main", is_retryable=as_async(bool))
    assert server.requests == []
