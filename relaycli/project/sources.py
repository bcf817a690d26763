"""Reading what a run names: its recipe, its input files and its schema."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from relaycli.config.generation import GENERATION_OPTIONS
from relaycli.config.model import Config
from relaycli.config.recipes import (
    RecipeSettings,
    names_short_schema,
    parse_schema,
    part_size,
    read_schema_file,
)
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, suggest
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.text import is_phrase
from relaycli.core.schemas.answer import AnswerSchema, require_usable
from relaycli.core.schemas.short import expand_short_schema
from relaycli.core.schemas.validation import schema_mistake
from relaycli.core.system.programs import has_folder
from relaycli.core.types import ModelMessage
from relaycli.engine.front_end import FrontEnd, PathLike
from relaycli.engine.job import BoundRecipe
from relaycli.files.documents.reading import InputReader
from relaycli.project.keywords import RunOptions

if TYPE_CHECKING:
    from relaycli.engine.recipe import Recipe

RecipeLike = Union[PathLike, Mapping[str, Any], "Recipe[...]"]

_NOT_FOR_STEPS = ("system", "schema", "tools", "quotes")
_NOT_FOR_PROGRAMS = (
    *("model", "system", "tools", "quotes", "split", "options", "base_url", "api_key_env"),
    *("max_steps", "mcp"),
    *GENERATION_OPTIONS,
)


def bind_recipe(
    source: str | RecipeSettings,
    text: str | None,
    options: RunOptions,
    config: Config,
    front_end: FrontEnd,
    load: Callable[[RecipeSettings], RecipeSettings],
    cassette: Path | None,
) -> BoundRecipe:
    """Find a recipe, `load` its files, and give it the text, files and variables of one run.

    The run's `cassette` is not read as one of a folder's files.
    """
    texts = [text] if text else []
    if isinstance(source, RecipeSettings):
        name, recipe = "inline", source
    elif found := _find_recipe(source, config):
        name, recipe = source, found
    else:
        name, recipe, texts = "ask", config.recipes["ask"], [source, *texts]
    own_files: list[Path] = []

    def load_and_note(settings: RecipeSettings) -> RecipeSettings:
        own_files.extend(settings.files.values())
        return load(settings)

    _refuse_unusable_options(name, recipe, options)
    if recipe.steps:
        from relaycli.config.steps import ResolvedSteps, resolve_steps

        if not isinstance(recipe, ResolvedSteps):
            recipe = resolve_steps(name, recipe, config.recipes, load_and_note)
    else:
        own_files, recipe = list(recipe.files.values()), recipe.loaded()
    if options.get("system") is not None:
        recipe = recipe.model_copy(update={"system": None})
    recipe = _with_long_input_options(recipe, options)
    if "{input}" in recipe.prompt.replace(" ", "") and "input" not in recipe.variables:
        front_end.warn(
            "The recipe's {input} is sent as it is. A variable has two braces: {{ input }}"
        )
    if options.get("extract"):
        _require_one_text(name, recipe, options)
    read, attachments = _read_files(options, front_end, cassette)
    variables = options.get("vars") or {}
    bound = BoundRecipe(name, recipe, variables, texts + read, own_files, attachments=attachments)
    bound = bound._replace(typed=len(texts))
    bound.reject_unused_values()
    return bound.with_examples_rendered()


def _refuse_unusable_options(name: str, recipe: RecipeSettings, options: RunOptions) -> None:
    for option in _NOT_FOR_STEPS:
        if recipe.steps and options.get(option):
            raise UsageError(f"'{name}' has steps, so set '{option}' in the step that it is for")
    if recipe.steps and options.get("mcp"):
        raise UsageError(
            f"'{name}' has steps. Put the servers under 'mcp_servers', and name them in the "
            "'tools' of the step that they are for."
        )
    for option in _NOT_FOR_PROGRAMS:
        if recipe.command and options.get(option) not in (None, [], {}, ""):
            raise UsageError(f"'{name}' is a program and makes its own calls: it takes no {option}")


def _require_one_text(name: str, recipe: RecipeSettings, options: RunOptions) -> None:
    if options.get("schema") is not None or recipe.answer_schema is not None:
        raise UsageError(
            advised(Advice.EXTRACT, " takes code out of a text, so it takes no schema")
        )
    if not recipe.is_plain:
        cause = f" takes code out of one reply, and '{name}' has steps, parts or a program"
        raise UsageError(advised(Advice.EXTRACT, cause))


def _with_long_input_options(recipe: RecipeSettings, options: RunOptions) -> RecipeSettings:
    split = options.get("split")
    if split is not None:
        try:
            part_size(split)
        except ValueError as error:
            raise UsageError(f"The size to split to: {error}") from None
        recipe = recipe.model_copy(update={"split": split})
    if quotes := options.get("quotes"):
        recipe = recipe.model_copy(update={"quotes": [*dict.fromkeys([*recipe.quotes, *quotes])]})
    return recipe


def answer_schema(
    recipe: BoundRecipe, given: AnswerSchema | PathLike | None
) -> AnswerSchema | None:
    """Return the schema that was given, read and checked, or else the recipe's own."""
    if given is None:
        if recipe.settings.answer_schema == {}:
            raise UsageError(advised(f"The recipe '{recipe.name}' ", Advice.GIVE_SCHEMA))
        assert not isinstance(recipe.settings.answer_schema, str)  # It has been loaded.
        return recipe.settings.answer_schema
    if isinstance(given, str | os.PathLike):
        source = os.fspath(given)
        if isinstance(given, str) and names_short_schema(source, Path()):
            return expand_short_schema(source)
        is_inline = source.lstrip().startswith(("{", "["))
        return parse_schema(source) if is_inline else read_schema_file(Path(source))
    require_usable(given)
    if isinstance(given, dict) and (typo := schema_mistake(given)):
        raise UsageError(f"The schema cannot be used: {typo}")
    return given


def earlier_turns(recipe: BoundRecipe, schema: AnswerSchema | None) -> list[ModelMessage]:
    """Return the recipe's examples as messages, checked against the schema."""
    if not recipe.examples:
        return []
    from relaycli.engine.examples import example_messages

    return example_messages(recipe.examples, schema)


def named_files(recipe: str | RecipeSettings, options: RunOptions, config: Config) -> list[Path]:
    """List the files that a run reads: its inputs, recipe, schema and profiles files."""
    recipe_file = recipe if isinstance(recipe, str) and recipe not in config.recipes else None
    given = [*(options.get("files") or ()), *(options.get("mcp") or ())]
    names = [*given, recipe_file, options.get("schema"), *config.files]
    paths = (name for name in names if isinstance(name, str | os.PathLike))
    return [Path(path) for path in paths if os.path.exists(path)]  # noqa: PTH110


def _find_recipe(name: str, config: Config) -> RecipeSettings | None:
    """Look a recipe up by name, or read it from a file. Return `None` if `name` is a question."""
    if name in config.recipes:
        return config.recipes[name]
    is_path = name.endswith((".yaml", ".yml")) and (has_folder(name) or not is_phrase(name))
    # Unlike Path.exists, this takes a name of any length.
    if os.path.exists(name) or is_path:  # noqa: PTH110
        from relaycli.config.parser import parse_recipe_file

        return parse_recipe_file(Path(name))
    if is_phrase(name):
        return None
    files = [f"{name}{end}" for end in (".yaml", ".yml") if os.path.isfile(name + end)]  # noqa: PTH113
    advice = f"Did you mean the file {files[0]}?" if files else suggest(name, config.recipes)
    unknown = f"There is no recipe '{name}'. {advice}\n"
    raise UsageError(advised(unknown, Advice.SEND_WORD, f" {name}"))


def input_reader(options: RunOptions, front_end: FrontEnd) -> InputReader:
    """Return the reader for a run's input files."""
    return InputReader(
        options.get("encoding") or "utf-8",
        bool(options.get("as_text")),
        lambda name, loss: front_end.warn(f"{name}: {loss}"),
    )


def _read_files(
    options: RunOptions, front_end: FrontEnd, cassette: Path | None
) -> tuple[list[str], list[FilePart]]:
    """Read input files. If there are several, each text starts with its file's name."""
    sources = options.get("files")
    if not sources:
        return [], []
    from relaycli.files.given import read_given

    reader = input_reader(options, front_end)
    files = read_given(sources, reader, front_end.note, [cassette] if cassette else [])
    texts = [text for file in files for text in file.texts(named=len(files) > 1)]
    return texts, [part for file in files for part in file.attachments]


def with_mcp_servers(
    config: Config, files: Sequence[PathLike] | None, *, is_replay: bool
) -> tuple[Config, list[str]]:
    """Add the servers of other programs' MCP files to `config`, and return their names too."""
    if not files:
        return config, []
    from relaycli.config.mcp_file import with_mcp_files

    return with_mcp_files(config, files, None if is_replay else os.environ)
