"""Recipes written in Python, for `Runner.run`."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic, ParamSpec

from relaycli.core.runtime import CancelToken
from relaycli.engine.options import SessionOptions, ToolLike
from relaycli.schemas.answer import AnswerSchema

_P = ParamSpec("_P")


@dataclass(frozen=True)
class Recipe(Generic[_P]):
    """A single turn with no history: a profile, and a function that makes the prompt."""

    profile: str
    prompt: Callable[_P, str]
    _: KW_ONLY
    max_output_tokens: int | None = None
    system_prompt: str | None = None
    schema: AnswerSchema | None = None
    tools: Sequence[ToolLike] = ()
    max_steps: int | None = None

    def options(self, scope: str | None, cancel: CancelToken | None) -> SessionOptions:
        """Return this recipe's settings as `SessionOptions`, with a `Runner`'s defaults."""
        return SessionOptions(
            profile=self.profile,
            max_output_tokens=self.max_output_tokens,
            system_prompt=self.system_prompt,
            schema=self.schema,
            tools=self.tools,
            max_steps=self.max_steps,
            scope=scope,
            cancel=cancel,
        )


recipe = Recipe
