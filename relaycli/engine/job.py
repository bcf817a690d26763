"""A recipe of the profiles file, with values for its variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from relaycli.config import templates
from relaycli.config.model import Config
from relaycli.config.schema import RecipeSettings
from relaycli.config.targets import candidates_of
from relaycli.core.errors import UsageError, suggest
from relaycli.engine.options import SessionOptions
from relaycli.layers.retry import RETRY_TRANSIENT
from relaycli.plumbing.jsontext import as_text

_DEFAULT_MAX_STEPS = 10
_TRUTH_OF = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def session_options(target: str, config: Config, max_steps: int | None = None) -> SessionOptions:
    """The command line's defaults, which go further than the library's."""
    lead = next(iter(candidates_of(target, config.profiles).values()))
    return SessionOptions(
        profile=target,
        max_steps=max_steps or lead.max_steps or _DEFAULT_MAX_STEPS,
        is_retryable=RETRY_TRANSIENT.is_retryable,
        backoff_ms=RETRY_TRANSIENT.backoff_ms,
    )


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    recipe: RecipeSettings
    variables: Mapping[str, object]
    leading_input: Sequence[str] = ()
    """Text that goes ahead of any `input` that a row brings."""

    def __post_init__(self) -> None:
        used = self.recipe.variables
        if self.leading_input and "input" not in used:
            raise UsageError(f"The recipe '{self.name}' has no {{{{ input }}}} to put that text in")
        if unused := next((name for name in self.variables if name not in used), None):
            advice = suggest(unused, sorted(used))
            raise UsageError(f"The recipe '{self.name}' has no variable '{unused}'. {advice}")

    @property
    def missing(self) -> list[str]:
        given = {*self.recipe.vars, *self.variables, *(["input"] if self.leading_input else [])}
        return sorted(self.recipe.variables - given)

    def render(
        self, options: SessionOptions, row: Mapping[str, object]
    ) -> tuple[SessionOptions, str]:
        """The options with the recipe's system prompt, and its prompt."""
        # An empty cell leaves its variable to the default, if there is one.
        filled = {name: cell for name, cell in row.items() if cell not in (None, "")}
        given = {**self.variables, **filled}
        if self.leading_input:
            own = [as_text(given["input"])] if "input" in given else []
            given["input"] = "\n\n".join([*self.leading_input, *own])
        values = dict.fromkeys(row, "") | self.recipe.vars | given
        values |= {name: _like(default, values[name]) for name, default in self.recipe.vars.items()}
        if self.recipe.system:
            options = replace(options, system_prompt=templates.render(self.recipe.system, values))
        prompt = templates.render(self.recipe.prompt, values)
        if not prompt.strip():
            raise UsageError("The prompt is empty")
        return options, prompt


def _like(default: object, value: object) -> object:
    """Options and cells are text, and the text "false" would count as true."""
    if isinstance(default, bool) and isinstance(value, str):
        return _TRUTH_OF.get(value.strip().lower(), value)
    return value
