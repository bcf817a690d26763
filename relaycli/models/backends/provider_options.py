"""Flattening a profile's `provider_options`, and merging them into a request body."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.registry import PROVIDERS, built_in_name

_SHARED_OBJECTS = ("output_config", "text", "stream_options")
_SHARED_LISTS = ("tools", "include")
_NOT_OVERRIDABLE = (
    "model",
    "messages",
    "input",
    "system",
    "tool_choice",
    "response_format",
    "format",
    "stream",
)


def unwrapped(options: Mapping[str, Any], provider: str) -> JsonObject:
    """Lift out options that are nested under the provider's name, as the Vercel AI SDK has them."""
    groups = [name for name, value in options.items() if isinstance(value, dict)]
    own = [name for name in groups if provider in (name, _provider_of(name))]
    if not own or (provider in PROVIDERS and PROVIDERS[provider].reads_nested_options):
        return dict(options)
    nested = {*own, *filter(_provider_of, groups)}
    flat = {name: value for name, value in options.items() if name not in nested}
    for name in own:
        flat |= options[name]
    return flat


def _provider_of(name: str) -> str | None:
    spellings = (
        name,
        re.sub(r"(?<=[a-z])(?=[A-Z])|_", "-", name),
        name.replace("studio", "-studio"),
    )
    return next(filter(None, map(built_in_name, spellings)), None)


def with_options(
    body: JsonObject, options: Mapping[str, Any], overriding: Collection[str] = ()
) -> JsonObject:
    """Add options to a body. They are defaults for it, except for those named in `overriding`.

    Raises `UsageError` for one that would override the question, or the answer's form.
    """
    merged = {**options, **body}
    for name in options.keys() & body.keys():
        theirs, ours = options[name], body[name]
        if name in _SHARED_OBJECTS and isinstance(theirs, dict):
            merged[name] = with_options(ours, theirs, theirs if name in overriding else ())
        elif name in _SHARED_LISTS and isinstance(theirs, list):
            merged[name] = ours + [item for item in theirs if item not in ours]
        elif name in overriding and theirs != ours:
            if name in (*_NOT_OVERRIDABLE, *_SHARED_LISTS, *_SHARED_OBJECTS):
                message = f": this request has its own '{name}', which cannot be replaced"
                raise UsageError(advised(Advice.PROVIDER_OPTIONS, message))
            merged[name] = theirs
    return merged
