"""Recipes written in Python, for `Runner.run`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, ParamSpec

from relaycli.core.plumbing.tasks import refuse_async
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import AnswerSchema
from relaycli.core.types import ModelMessage
from relaycli.engine.examples import example_messages, rendered_examples
from relaycli.engine.session_options import SessionOptions, ToolLike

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
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | Sequence[str] | None = None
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
            max_output_tokens=self.max_output_tokens,
            system_prompt=self.system_prompt,
            schema=self.schema,
            tools=self.tools,
            max_steps=self.max_steps,
            temperature=self.temperature,
            top_p=self.top_p,
            seed=self.seed,
            stop=self.stop,
            scope=scope,
            cancel=cancel,
        )


recipe = Recipe
