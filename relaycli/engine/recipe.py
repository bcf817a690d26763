"""A single turn with no history, ready to be run on any arguments."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic, ParamSpec

from relaycli.core.runtime import CancelToken
from relaycli.core.types import JsonSchema
from relaycli.engine.options import SessionOptions, ToolLike

_P = ParamSpec("_P")


@dataclass(frozen=True)
class Recipe(Generic[_P]):
    profile: str
    prompt: Callable[_P, str]
    _: KW_ONLY
    max_output_tokens: int | None = None
    system_prompt: str | None = None
    schema: JsonSchema | None = None
    tools: Sequence[ToolLike] = ()
    max_steps: int | None = None

    def options(self, scope: str | None, cancel: CancelToken | None) -> SessionOptions:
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
