"""A recipe's settings, and loading the prompt and schema files that it names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from relaycli.config import templates
from relaycli.config.fields import (
    ONE_OR_MORE,
    Command,
    Count,
    FunctionReference,
    Settings,
    Template,
    Text,
    no_number,
    usable_schema,
)
from relaycli.config.generation import Generation
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, repeated
from relaycli.core.inputs import read_file
from relaycli.core.json_model import empty
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.plumbing.limits import MAX_CONFIG_BYTES
from relaycli.core.plumbing.storage import is_private
from relaycli.core.schemas.short import expand_short_schema, is_short_schema
from relaycli.core.schemas.validation import schema_mistake
from relaycli.core.types import JsonSchema

FILE_OR_PHRASE = re.compile(r"[\s/]|\.(ya?ml|json)$")
"""Matches a file's name or a question, neither of which can be a recipe's name."""


def _resolve_path(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)


def _existing_file(name: str, info: ValidationInfo) -> str:
    path = _resolve_path(info.context or Path(), name)
    if not os.path.isfile(path):  # noqa: PTH113
        raise ValueError(f"there is no file {path}")
    return name


def names_short_schema(text: str, folder: Path) -> bool:
    """Whether a text that stands for a schema is a short one. A file's own name always wins."""
    return is_short_schema(text) and not os.path.isfile(_resolve_path(folder, text))  # noqa: PTH113


def _schema_or_file(value: object, info: ValidationInfo) -> JsonSchema | str:
    if isinstance(value, str):
        if names_short_schema(value, info.context or Path()):
            return expand_short_schema(value)
        return _existing_file(value, info)
    if not isinstance(value, dict):
        raise ValueError("this must be a JSON Schema, a short schema or the name of a file")
    return usable_schema(value)


def _has_output(example: JsonObject) -> JsonObject:
    if "output" not in example:
        raise ValueError("an example needs an 'output', beside the variables that lead to it")
    return example


_File = Annotated[Text, AfterValidator(_existing_file)]
_SchemaOrFile = Annotated[
    JsonSchema | str, PlainValidator(_schema_or_file, json_schema_input_type=JsonSchema | str)
]
_Texts = Annotated[list[Text], ONE_OR_MORE]


def _valid_condition(expression: str) -> str:
    templates.variables(templates.condition(expression))
    return expression


def part_size(given: object) -> tuple[int, bool] | None:
    """Read `split`: an amount and whether it is of pages, or `None` for auto."""
    text = re.sub(r"[\s,_]", "", str(given)).lower()
    if text == "auto":
        return None
    size = re.fullmatch(r"([1-9]\d{0,8})(k?)(?:tokens|(pages?))?", text)
    if not size:
        raise ValueError(f"this must be auto, a number of tokens or as in '5 pages', not {given}")
    return int(size[1]) * (1000 if size[2] else 1), bool(size[3])


def _valid_split(given: Any) -> Any:
    part_size(given)
    return given


class CheckSettings(Settings):
    """What must be true of each answer: an expression, a rubric or a Python function."""

    name: Text
    that: Annotated[Text, AfterValidator(_valid_condition)] | None = None
    judge: Annotated[Template, Field(min_length=1)] | None = None
    profile: Text | None = None
    python: FunctionReference | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.that, self.judge, self.python].count(None) != 2:
            raise ValueError("give one of 'that', 'judge' and 'python'")
        if self.profile and not self.judge:
            raise ValueError("'profile' goes with 'judge'")
        return self

    @property
    def variables(self) -> frozenset[str]:
        """The names in its expression or its rubric."""
        if self.python:
            return frozenset()
        return templates.variables(self.judge or templates.condition(self.that or ""))


def _with_distinct_names(checks: list[CheckSettings]) -> list[CheckSettings]:
    if name := repeated(check.name for check in checks):
        raise ValueError(f"two checks are named '{name}'")
    return checks


_Checks = Annotated[list[CheckSettings], AfterValidator(_with_distinct_names)]

OF_THE_ANSWER = frozenset({"output", "text", "run"})
"""The variables through which a check sees an answer."""
_KEYS_OF_STEPS = {"steps", "description", "profile", "vars", "checks"}
_KEYS_OF_PROGRAMS = {
    *("command", "description", "prompt", "prompt_file", "vars", "answer_schema", "checks"),
    *("validations", "timeout_ms"),
}


class RecipeSettings(Settings, Generation):
    """A prompt template and how to run it, or a list of steps, or a program."""

    prompt: Template = ""
    prompt_file: _File | None = None
    description: str = ""
    profile: Text | None = None
    system: Template | None = None
    system_file: _File | None = None
    vars: dict[str, Annotated[Any, BeforeValidator(no_number)]] = empty(dict)
    answer_schema: _SchemaOrFile | None = Field(default=None, alias="schema")
    examples: list[Annotated[JsonObject, AfterValidator(_has_output)]] = empty(list)
    tools: list[Text] = empty(list)
    checks: _Checks = empty(list)
    validations: _Checks = empty(list, alias="validate")
    split: (
        Annotated[int | str, PlainValidator(_valid_split, json_schema_input_type=int | str)] | None
    ) = None
    combine: Text = "merge"
    quotes: _Texts = empty(list)
    steps: Annotated[list["StepSettings"], Field(min_length=1)] | None = None
    command: Command | None = None
    timeout_ms: Count | None = None

    @model_validator(mode="after")
    def _has_each_text_once(self) -> Self:
        prompts = ("prompt" in self.model_fields_set) + bool(self.prompt_file)
        if prompts > 1 or not (prompts or self._needs_no_prompt):
            raise ValueError("give either 'prompt' or 'prompt_file', or else 'steps' or 'command'")
        if self.system and self.system_file:
            raise ValueError("give either 'system' or 'system_file'")
        if fault := self.misplaced_key():
            raise ValueError(fault)
        return self

    @property
    def _needs_no_prompt(self) -> bool:
        return bool(self.steps or self.command)

    def misplaced_key(self) -> str | None:
        """Return an error message if a key is set that this kind of recipe does not take."""
        given = {name for name in self.model_fields_set if name in RecipeSettings.model_fields}
        given = {name for name in given if getattr(self, name) not in (None, [], "")}
        if self.steps and (name := min(given - _KEYS_OF_STEPS, default=None)):
            key = RecipeSettings.model_fields[name].alias or name
            return f"'{key}' belongs in one of the steps"
        if self.command and (name := min(given - _KEYS_OF_PROGRAMS, default=None)):
            return f"'{name}' does not go with 'command', since the program makes its own calls"
        if self.timeout_ms and not self.command:
            return "'timeout_ms' goes with 'command'. A model's belongs in its profile"
        return None

    @property
    def is_plain(self) -> bool:
        """Whether an input takes one turn, whose answer is the result."""
        return not (self.split or self.quotes or self.steps or self.command or self.validations)

    @property
    def runs_code(self) -> bool:
        """Whether it runs a program or a function, even if its calls are replayed."""
        return bool(self.command) or any(check.python for check in self.validations)

    @property
    def prompt_variables(self) -> frozenset[str]:
        """The names that its templates use. Those in files count once it is `loaded`."""
        return templates.variables(self.template) | templates.variables(self.system or "")

    @property
    def variables(self) -> frozenset[str]:
        """The names that it takes from a row: for its templates, and to validate answers."""
        checked = {name for check in self.validations for name in check.variables}
        return self.prompt_variables | (checked - OF_THE_ANSWER - {"row"})

    @property
    def required_variables(self) -> frozenset[str]:
        """Those of `variables` that have no default."""
        return self.variables - self.vars.keys()

    @property
    def template(self) -> str:
        """The prompt. A program's is its input, unless it has another."""
        return self.prompt or (templates.INPUT_ALONE if self.command else "")

    def render_prompt(self, values: Mapping[str, object]) -> str:
        return templates.render(self.template, values)

    @property
    def files(self) -> dict[str, Path]:
        """The files that it names, by key."""
        names = {"prompt_file": self.prompt_file, "system_file": self.system_file}
        named = {**names, "schema": self.answer_schema}.items()
        return {
            key: _resolve_path(self.folder, name) for key, name in named if isinstance(name, str)
        }

    @property
    def private_files(self) -> dict[str, str]:
        """Those of `files` that are hidden or outside its folder, with their links followed."""
        folder = Path(os.path.realpath(self.folder))
        real = {key: Path(os.path.realpath(path)) for key, path in self.files.items()}
        return {key: str(path) for key, path in real.items() if is_private(path, folder)}

    @property
    def names_recipe_files(self) -> bool:
        """Whether any of its steps takes its recipe from a file."""
        return any(
            FILE_OR_PHRASE.search(step.recipe or "") or step.names_recipe_files
            for step in self.steps or ()
        )

    def loaded(self) -> Self:
        """Return the recipe with its files read into it. Raises `UsageError`."""
        changes: dict[str, Any] = {}
        for key, path in self.files.items():
            if key == "schema":
                changes["answer_schema"] = read_schema_file(path)
            else:
                changes |= {key: None, key.removesuffix("_file"): _read_template(path)}
        return self.model_copy(update=changes) if changes else self


def _step_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("templates use this name, so it takes only letters, digits and _")
    return name


def _with_templates(variables: dict[str, Any]) -> dict[str, Any]:
    for value in variables.values():
        templates.variables(value if isinstance(value, str) else "")
    return variables


class StepSettings(RecipeSettings):
    """One of a recipe's steps. It names a recipe, whose keys it may override, or is one."""

    name: Annotated[Text, AfterValidator(_step_name)]
    recipe: Text | None = None
    when: Annotated[Text, AfterValidator(_valid_condition)] | None = None
    group_by: _Texts | None = None
    vars: Annotated[
        dict[str, Annotated[Any, BeforeValidator(no_number)]], AfterValidator(_with_templates)
    ] = empty(dict)

    _place: str = PrivateAttr(default="")

    @property
    def place(self) -> str:
        """Its file and line, if it is from a file."""
        return self._place

    def note_place(self, place: str) -> None:
        self._place = place

    @property
    def _needs_no_prompt(self) -> bool:
        return bool(self.recipe or self.steps or self.command)

    def misplaced_key(self) -> str | None:
        if self.checks:
            return "'checks' belongs in the recipe that has the steps"
        if self.recipe and (self.prompt or self.prompt_file or self.steps or self.command):
            return "a step names a recipe or is one; leave out 'recipe' or its own prompt"
        return None if self.recipe else super().misplaced_key()


def _read_template(path: Path) -> str:
    # Editors end a file with a line break, and git may change them all. Neither changes a digest.
    text = read_file(path, limit=MAX_CONFIG_BYTES)
    text = re.sub(r"\r\n?", "\n", text).rstrip()
    try:
        templates.variables(text)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    return text


def read_schema_file(path: Path) -> JsonSchema:
    """Read a JSON Schema from a JSON or YAML file, and check it for typos."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return parse_schema(read_file(path, limit=MAX_CONFIG_BYTES), str(path))
    from relaycli.config.yaml_reader import read_yaml_file

    return _checked_schema(read_yaml_file(path)[0].value(), str(path))


def parse_schema(text: str, name: str = Advice.INLINE_SCHEMA) -> JsonSchema:
    """Read a JSON Schema from JSON text, and check it for typos."""
    try:
        schema = parse_json(text)
    except ValueError as error:
        raise UsageError(advised(name, f" is not JSON: {error}")) from None
    return _checked_schema(schema, name)


def _checked_schema(schema: Any, name: str) -> JsonSchema:
    fault = schema_mistake(schema) if isinstance(schema, dict) else "it must be an object"
    if fault:
        raise UsageError(advised(name, f" is no usable JSON Schema: {fault}"))
    return dict(schema)
