"""A job: a recipe with its variables, target, tools and cassette, ready to run on any row."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from relaycli.config import templates
from relaycli.config.model import Config
from relaycli.config.recipes import RecipeSettings
from relaycli.config.schema import ModelProfile
from relaycli.core.advice import Advice, advised
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import MissingVariablesError, UsageError, suggest
from relaycli.core.file_part import FilePart, files_for
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.remarks import RemarkedText
from relaycli.core.schemas.answer import AnswerFormat, AnswerSchema, json_schema_of
from relaycli.core.types import JsonSchema, ModelInvocationRequest, ModelMessage
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.requests import build_request, offered_tools, withheld_notice
from relaycli.engine.runner import Runner, derive_runner
from relaycli.engine.session_options import SessionOptions, ToolLike
from relaycli.engine.toolbox import open_tools
from relaycli.files.documents.reading import InputReader

if TYPE_CHECKING:
    from relaycli.engine.examples import Example
    from relaycli.store.cassette import Cassette

Row = Mapping[str, object]

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Prompt(NamedTuple):
    """A recipe's templates, filled in."""

    system: str | None
    text: str
    files: tuple[FilePart, ...] = ()


class BoundRecipe(NamedTuple):
    """A recipe from a file, with the values that all rows share."""

    name: str
    settings: RecipeSettings
    variables: Mapping[str, object]
    leading_input: Sequence[str] = ()
    """Text that goes ahead of any `input` that a row brings."""
    files: Sequence[Path] = ()
    """Those that its templates and schema came from."""
    examples: Sequence["Example"] = ()
    attachments: Sequence[FilePart] = ()
    """Images and PDFs that go with every prompt. They count as its `input`."""
    typed: int = 0
    """How many texts of `leading_input` were typed, and not read from a file."""

    def with_examples_rendered(self) -> Self:
        """Put each example through the prompt's template, as if it were a row."""
        if not self.settings.examples:
            return self
        from relaycli.engine.examples import rendered_examples

        alone = self._replace(
            settings=self.settings.model_copy(update={"system": None, "validations": []}),
            leading_input=(),
            attachments=(),
        )

        def render(variables: Row) -> str:
            if unused := min(variables.keys() - self.settings.variables, default=None):
                raise UsageError(
                    f"there is no variable '{unused}'. {suggest(unused, self.settings.variables)}"
                )
            if unset := [name for name in alone.missing if name not in variables]:
                raise UsageError(f"it needs a value for {', '.join(unset)}")
            return alone.render(variables).text

        return self._replace(examples=rendered_examples(self.settings.examples, render))

    def reject_unused_values(self) -> None:
        """Raise for input or a variable that the templates have no place for."""
        used = self.settings.variables
        if self.leading_input and "input" not in used:
            raise UsageError(f"The recipe '{self.name}' has no {{{{ input }}}} to put that text in")
        if unused := next((name for name in self.variables if name not in used), None):
            advice = suggest(unused, sorted(used))
            raise UsageError(f"The recipe '{self.name}' has no variable '{unused}'. {advice}")

    @property
    def missing(self) -> list[str]:
        """The variables that a row has to fill."""
        has_input = self.leading_input or self.attachments
        given = {*self.variables, *(["input"] if has_input else [])}
        return sorted(self.settings.required_variables - given)

    def require_variables(self) -> None:
        """For a run with no rows: raise if any variable but `input` has no value."""
        if unset := [name for name in self.missing if name != "input"]:
            raise MissingVariablesError(self.name, unset)

    def require_input(self) -> None:
        """For a run with no rows: raise if `input` is missing or blank."""
        is_blank = self.leading_input and not any(map(str.strip, self.leading_input))
        if self.missing or (is_blank and not self.attachments):
            raise UsageError(advised(f"The recipe '{self.name}' got no input. ", Advice.GIVE_INPUT))

    def values_for(self, row: Row, own_files: Sequence[FilePart]) -> JsonObject:
        """Return a row's cells, on top of the run's own values and the defaults."""
        defaults = self.settings.vars
        # An empty cell leaves its variable to the default, if there is one.
        filled = {name: cell for name, cell in row.items() if cell not in (None, "")}
        given = {**self.variables, **filled}
        if self.leading_input:
            given["input"] = self._input_with(as_text(given.get("input", "")), own_files)
        has_files = bool(self.attachments or own_files)
        values = dict.fromkeys([*row, "input"] if has_files else row, "") | defaults | given
        return values | {name: _coerce_bool(values[name], like) for name, like in defaults.items()}

    def _input_with(self, own: str, own_files: Sequence[FilePart]) -> str:
        """Join the run's input and a row's. The row's is the document, unless it has none."""
        if own or own_files:
            return RemarkedText.of("\n\n".join(self.leading_input), own)
        typed, read = self.leading_input[: self.typed], self.leading_input[self.typed :]
        if read or self.attachments:
            return RemarkedText.of("\n\n".join(typed), "\n\n".join(read))
        return "\n\n".join(typed)

    def render(self, row: Row, *own_files: FilePart) -> Prompt:
        """Fill in the templates with a row's cells."""
        files = (*self.attachments, *own_files)
        values = self.values_for(row, own_files)
        system = templates.render(self.settings.system, values) if self.settings.system else None
        prompt = self.settings.render_prompt(values)
        files = files_for(f"{system or ''}{prompt}", files)
        if not (prompt.strip() or files):
            raise UsageError("The prompt is empty")
        return Prompt(system, prompt, files)


def _coerce_bool(value: object, default: object) -> object:
    """Read text as a boolean where the default is one. Otherwise "false" would count as true."""
    if isinstance(default, bool) and isinstance(value, str):
        return _BOOLEANS.get(value.strip().lower(), value)
    return value


class Job(NamedTuple):
    """Made by `Project.prepare`. It holds nothing open; `open` starts what it needs."""

    recipe: BoundRecipe
    options: SessionOptions
    tools: Sequence[str | ToolLike]
    """Tools, and names from the profiles file."""
    files: Sequence[Path]
    """The files that it was read from, which no output may replace."""
    config: Config
    runner: Runner
    cassette: CassetteChoice
    open_cassette: Callable[[CassetteChoice], "AbstractContextManager[Cassette | None]"]
    front_end: FrontEnd
    prepare_other: Callable[[str, RecipeSettings, str | None], "Job"]
    """Prepares a recipe that this one names, with the same options. It may get its own target."""
    earlier_turns: Sequence[ModelMessage] = ()
    reader: InputReader = InputReader()

    @property
    def json_schema(self) -> JsonSchema | None:
        """The answer's schema, even if it was given as a pydantic class."""
        return None if self.options.schema is None else json_schema_of(self.options.schema)

    @asynccontextmanager
    async def open(self) -> AsyncIterator["OpenJob"]:
        """Open the cassette and start the tools' servers, for the length of the block."""
        names = [tool for tool in self.tools if isinstance(tool, str)]
        given = [tool for tool in self.tools if not isinstance(tool, str)]
        with self.open_cassette(self.cassette) as cassette:
            async with open_tools(names, self.config, cassette, self.runner.credentials) as named:
                options = replace(self.options, tools=[*named, *given])
                runner = derive_runner(self.runner, cassette=cassette)
                yield OpenJob(self.recipe, options, runner, self.earlier_turns)


class OpenJob(NamedTuple):
    """A job whose cassette and tools are ready."""

    recipe: BoundRecipe
    options: SessionOptions
    runner: Runner
    earlier_turns: Sequence[ModelMessage] = ()

    def conversation(self, prompt: Prompt) -> tuple[SessionOptions, list[ModelMessage]]:
        """Return the options and the messages of the turn for a rendered prompt."""
        options = self.options
        if prompt.system:
            options = replace(options, system_prompt=prompt.system)
        return options, [*self.earlier_turns, ModelMessage.from_user(prompt.text, prompt.files)]

    def with_schema(self, schema: AnswerSchema | None) -> Self:
        """Return this job with another schema for its answers."""
        return self._replace(options=replace(self.options, schema=schema))

    def first_request(self, prompt: Prompt) -> ModelInvocationRequest:
        """Return the request that a prompt's turn would start with."""
        options, messages = self.conversation(prompt)
        request = build_request(options, messages, offered_tools(options, self._profile, messages))
        return request if options.schema is None else AnswerFormat(options.schema).add_to(request)

    def withheld_notice(self, prompt: Prompt) -> str:
        """Name the tools that a prompt lacks the keywords for, if any."""
        return withheld_notice(self.options, self._profile, self.conversation(prompt)[1])

    def preview(self, prompt: Prompt) -> JsonObject:
        """Describe the first request for a prompt, and who would get it."""
        request = self.first_request(prompt).to_json()
        candidates = self.runner.candidates(self.options.profile).values()
        return {
            "target": self.options.profile,
            "models": [f"{profile.provider}:{profile.model}" for profile in candidates],
            "requestDigest": invocation_digest(request),
            "request": request,
        }

    @property
    def _profile(self) -> ModelProfile:
        return self.runner.lead_profile(self.options.profile)
