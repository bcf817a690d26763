"""What a tool is, and when a model gets to see it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.redaction import Redactor
from relaycli.core.types import JsonSchema, ModelMessage, ModelTool
from relaycli.engine.tools.version import ToolVersion

active_redactor = ContextVar("active_redactor", default=Redactor(()))  # noqa: B039 (it is immutable)
"""Masks secrets in a tool's output before it is cut, since half a key cannot be masked."""


class ToolError(Exception):
    """Raised by a tool to fail with exactly this message for the model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DiscoverableTool:
    """A tool that a model may call.

    `execute` gets arguments that fit `input_schema`, and returns anything that JSON can hold. With
    `keywords`, the tool is withheld until one of them comes up in the conversation.
    """

    name: str
    input_schema: JsonSchema
    execute: Callable[[JsonObject], Awaitable[Any]]
    description: str | None = None
    keywords: Sequence[str] | Callable[[], Sequence[str]] = ()
    needs_approval: bool = False
    timeout_ms: float | None = None
    origin: str | None = ""
    """What runs, and where. The batch cache keeps a run for as long as this stays the same, and
    never if it is `None`.
    """
    version: ToolVersion = field(default_factory=ToolVersion, compare=False, repr=False)
    """A stored result is reused only while this stays the same, in a cassette too."""

    @property
    def declaration(self) -> ModelTool:
        """What the model is told of this tool."""
        return ModelTool(
            name=self.name, description=self.description, input_schema=self.input_schema
        )

    def current_keywords(self) -> Sequence[str]:
        """Return the keywords, calling for them if they are given as a function."""
        return self.keywords() if callable(self.keywords) else self.keywords


def discovered(
    tools: Iterable[DiscoverableTool], messages: Iterable[ModelMessage]
) -> list[DiscoverableTool]:
    """The tools with no keywords, or with one that the user or the model has said."""
    text = "\n".join(m.text for m in messages if m.role in ("user", "assistant")).casefold()

    def is_offered(keywords: Sequence[str]) -> bool:
        return not keywords or any(keyword.casefold() in text for keyword in keywords)

    return [tool for tool in tools if is_offered(tool.current_keywords())]
