"""Recipes written in Python, for `Runner.run`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, ParamSpec

from relaycli.config.generation import Generation, generation_of
from relaycli.core.plumbing.tasks import refuse_async
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.types import ModelMessage
from relaycli.engine.examples import example_messages, rendered_examples
from relaycli.engine.session_options import SessionOptions, ToolLike

_P = ParamSpec("_P")


@dataclass(frozen=True)
class Recipe(Generation, Generic[_P]):
    """A single turn with no history: a profile, and a function that makes the prompt."""

    profile: str
    prompt: Callable[_P, str]
    _: KW_ONLY
    system_prompt: str | None = None
    schema: AnswerSchema | None = None
    tools: Sequence[ToolLike] = ()
    max_steps: int | None = None
    examples: Sequence[Mapping[str, Any]] = ()
    """Sent as earlier turns. Each has an `output`, and `input` or `prompt`'s arguments by name."""

    def __post_init__(self) -> None:
        refuse_async(prompt=self.prompt)

    def earlier_turns(self) -> list[ModelMessage]:
        """Return the examples as messages."""
        prompt: Callable[..., str] = self.prompt

        def render(given: dict[str, Any]) -> str:
            return prompt(given["input"]) if list(given) == ["input"] else prompt(**given)

        return example_messages(rendered_examples(self.examples, render), self.schema)

    def options(self, scope: str | None, cancel: CancelToken | None) -> SessionOptions:
        """Return this recipe's settings as `SessionOptions`, with a `Runner`'s defaults."""
        return SessionOptions(
            profile=self.profile,
            system_prompt=self.system_prompt,
            schema=self.schema,
            tools=self.tools,
            max_steps=self.max_steps,
            scope=scope,
            cancel=cancel,
            **generation_of(self),
        )


recipe = Recipe
