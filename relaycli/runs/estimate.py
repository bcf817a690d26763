"""What calls would cost, worked out without sending anything."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.schemas.answer import AnswerSchema, json_schema_of
from relaycli.core.schemas.shape import Shape
from relaycli.core.tokens import likely_tokens, request_tokens
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelUsage,
)
from relaycli.engine.pricing import Bill, bill_for
from relaycli.engine.windows import known_window
from relaycli.models.backends.registry import file_limits

# For a model none of whose answers is known.
_USUAL_OUTPUT_TOKENS = 200
_TOKENS_OF_A_TEXT, _USUAL_ITEMS, _MAX_DEPTH = 20, 5, 8
_LEAST_LISTED_WINDOW = 4000
# The shortest prompt that a model caches. The first that fits its name counts.
_LEAST_CACHED = {r"haiku|opus-4[-.][56]|gemini": 4096, "": 1024}


def answer_tokens(schema: JsonSchema) -> int:
    """Estimate the length of a value from its schema."""
    shape = Shape(schema)
    return _value_tokens(shape, shape.root, 0)


def _value_tokens(shape: Shape, node: object, depth: int) -> int:
    if depth > _MAX_DEPTH:
        return _TOKENS_OF_A_TEXT
    schema = shape.resolved(node)
    if choices := schema.get("enum"):
        return max(likely_tokens(json_text(choice)) for choice in choices)
    members = schema.get("properties")
    if isinstance(members, dict):
        sizes = (
            likely_tokens(name) + 2 + _value_tokens(shape, own, depth + 1)
            for name, own in members.items()
        )
        return 1 + sum(sizes)
    if "items" in schema:
        items = min(max(_USUAL_ITEMS, schema.get("minItems", 0)), schema.get("maxItems", math.inf))
        return 1 + int(items) * (1 + _value_tokens(shape, schema["items"], depth + 1))
    if schema.get("type") in ("boolean", "integer", "number"):
        return 2
    return _TOKENS_OF_A_TEXT


class Estimate:
    """Adds up the calls that a dry run put off.

    Answers are taken to be as long as the cached ones, or else as their schema suggests.
    """

    def __init__(self, profile: ModelProfile, *, batched: bool = False) -> None:
        self.too_long = 0
        """How many requests are past the model's window."""
        self.shared_tokens = 0
        """The size of the beginning that all rows share."""
        self._batched = batched
        self._profile = profile
        self._calls = self._input_tokens = self._guessed_output_tokens = 0
        self._kept = self._kept_output_tokens = 0

    def add_kept(self, reply: ModelInvocationResult) -> None:
        """Learn from a reply that is cached."""
        self._kept += 1
        self._kept_output_tokens += reply.usage.output_tokens or 0

    def add(self, request: ModelInvocationRequest, schema: AnswerSchema | None) -> None:
        """Count a call that is still to be paid for."""
        tokens = request_tokens(self._as_sent(request), self._profile.model)
        self._calls += 1
        self._input_tokens += tokens
        may_be_too_long = tokens > _LEAST_LISTED_WINDOW or self._profile.context_window_tokens
        if may_be_too_long and self._window and tokens > self._window:
            self.too_long += 1
        guess = _USUAL_OUTPUT_TOKENS if schema is None else answer_tokens(json_schema_of(schema))
        cap = request.max_output_tokens or self._profile.max_output_tokens
        self._guessed_output_tokens += min(guess, cap or guess)

    def bill(self) -> Bill:
        """Return the tokens and dollars that the rest will take."""
        if not self._calls:
            return Bill()
        output = self._guessed_output_tokens // self._calls
        if self._kept_output_tokens:
            output = self._kept_output_tokens // self._kept
        # One average call is priced, since the sum would reach long-context rates.
        call = ModelUsage(input_tokens=self._input_tokens // self._calls, output_tokens=output)
        shared = min(self._cacheable_tokens(), call.input_tokens or 0)
        first, other = (
            bill_for(self._profile, usage, batched=self._batched)
            for usage in (
                call.replace(cache_write_tokens=shared),
                call.replace(cache_read_tokens=shared),
            )
        )
        others = self._calls - 1
        return replace(
            first,
            input_tokens=self._input_tokens,
            prompt_tokens=self._input_tokens,
            output_tokens=output * self._calls,
            replies_usd=first.replies_usd + other.replies_usd * others,
            is_estimate=True,
            cache_read_tokens=shared * others,
            cache_saving_usd=first.cache_saving_usd + other.cache_saving_usd * others,
        )

    @cached_property
    def _window(self) -> int | None:
        return known_window(self._profile)

    def _as_sent(self, request: ModelInvocationRequest) -> ModelInvocationRequest:
        """Convert a request's files as the stack would. A PDF as text takes far fewer tokens."""
        profile, provider = self._profile, self._profile.provider_record
        is_known = profile.accepts is not None or profile.provider not in ("google", "litellm")
        if not (request.files and is_known):  # Only litellm itself knows what its model takes.
            return request
        from relaycli.files.documents.fitting import fitted_request

        accepts = profile.known_file_kinds
        with suppress(UsageError):
            request, _ = fitted_request(request, accepts, file_limits(provider, profile.model))
        return request

    def _cacheable_tokens(self) -> int:
        least = next(n for name, n in _LEAST_CACHED.items() if re.search(name, self._profile.model))
        is_cached = self._profile.caches_prompts and self._calls > 1 and self.shared_tokens >= least
        return self.shared_tokens if is_cached else 0
