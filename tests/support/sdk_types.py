"""Holding a request's body to the types of the official SDKs."""

from collections.abc import Iterator
from functools import cache

from pydantic import TypeAdapter


@cache
def adapter_for(route):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    kinds = {
        "messages": MessageCreateParamsStreaming,
        "completions": CompletionCreateParamsStreaming,
        "responses": ResponseCreateParamsStreaming,
    }
    return TypeAdapter(kinds[route])


def consumed(value):
    """pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {name: consumed(member) for name, member in value.items()}
    return list(map(consumed, value)) if isinstance(value, list | Iterator) else value


def assert_valid(request):
    """Unknown fields are dropped in validation, so they show as a difference."""
    adapter = adapter_for(request.path.rpartition("/")[2])
    assert consumed(adapter.validate_python(request.body)) == request.body
