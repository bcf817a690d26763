"""Holding a request's body to the types of the official SDKs."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter


@cache
def adapter_for(route, streams):
    from anthropic.types import message_create_params
    from openai.types.chat import completion_create_params
    from openai.types.responses import response_create_params

    module, name = {
        "messages": (message_create_params, "Message"),
        "completions": (completion_create_params, "Completion"),
        "responses": (response_create_params, "Response"),
    }[route]
    return TypeAdapter(getattr(module, f"{name}CreateParams{'' if streams else 'Non'}Streaming"))


def consumed(value):
    """pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {name: consumed(member) for name, member in value.items()}
    return list(map(consumed, value)) if isinstance(value, list | Iterator) else value


def assert_valid(request, *, streams=True):
    """Unknown fields are dropped in validation, so they show as a difference."""
    adapter = adapter_for(request.path.rpartition("/")[2], streams)
    assert consumed(adapter.validate_python(request.body)) == request.body
