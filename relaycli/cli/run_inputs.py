"""What `relay run` is given: a recipe by name or file, input, and a schema."""

import errno
import os
import select
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from relaycli.cli import output
from relaycli.config.model import Config
from relaycli.config.schema import RecipeSettings
from relaycli.core.errors import UsageError, suggest
from relaycli.core.inputs import read_file, read_stream, text_codec, undecodable
from relaycli.core.types import JsonSchema
from relaycli.plumbing.jsontext import parse_json
from relaycli.plumbing.limits import MAX_CONFIG_BYTES, MAX_INPUT_BYTES, in_mib
from relaycli.schemas.validation import schema_slip

_STDIN_PATIENCE_SECONDS = 2


def find_recipe(name: str, config: Config) -> RecipeSettings | None:
    """`None` for an argument that is itself the question."""
    if name in config.recipes:
        return config.recipes[name]
    is_phrase = any(character.isspace() for character in name)
    is_path = name.endswith((".yaml", ".yml")) and ("/" in name or not is_phrase)
    # Unlike Path.exists, this takes a name of any length.
    if os.path.exists(name) or is_path:  # noqa: PTH110
        from relaycli.config.parser import parse_recipe_file

        return parse_recipe_file(Path(name))
    if is_phrase:
        return None
    raise UsageError(
        f"There is no recipe '{name}'. {suggest(name, config.recipes)}\n"
        f"To send that word to a model: relay run ask {name}"
    )


def likely_slips(recipe: RecipeSettings, text: str | None) -> Iterator[str]:
    if "{input}" in recipe.prompt.replace(" ", "") and "input" not in recipe.variables:
        yield "The recipe's {input} is sent as it is. A variable has two braces: {{ input }}"
    if text and os.path.isfile(text):  # noqa: PTH113
        yield f"Sending the name '{text}'. To send what the file holds, pass -f {text}"


def argument_text(text: str, name: str, encoding: str) -> str:
    """Python keeps the bytes of an argument that is not UTF-8, as lone surrogates."""
    try:
        text.encode()
    except UnicodeError:
        try:
            return os.fsencode(text).decode(text_codec(encoding))
        except UnicodeError:
            raise undecodable(name, encoding) from None
    return text


def parse_variables(pairs: Sequence[str]) -> dict[str, str]:
    if bare := next((pair for pair in pairs if "=" not in pair), None):
        raise UsageError(f"--var takes NAME=VALUE, and '{bare}' has no =")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def read_files(paths: Sequence[Path], encoding: str) -> list[str]:
    """Of several files, each goes under its name."""
    texts, length = [], 0
    for path in paths:
        text = read_file(path, encoding)
        if (length := length + len(text)) > MAX_INPUT_BYTES:
            raise UsageError(f"Together, the files are past the limit of {in_mib(MAX_INPUT_BYTES)}")
        texts.append(f"--- {path} ---\n{text}" if len(paths) > 1 else text)
    return texts


def read_stdin(encoding: str) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], _STDIN_PATIENCE_SECONDS)[0]:
        output.note("Waiting for input on stdin. If none is coming, pass --no-stdin.")
    try:
        return read_stream(sys.stdin.buffer, "Stdin", encoding)
    except OSError as error:
        if error.errno == errno.EBADF:  # What nohup leaves in place of a terminal.
            return ""
        raise UsageError(f"Cannot read stdin: {error.strerror}") from None


def load_schema(source: str) -> JsonSchema:
    is_inline = source.lstrip().startswith(("{", "["))
    name = "--schema" if is_inline else source
    try:
        if source.endswith((".yaml", ".yml")) and not is_inline:
            from relaycli.config.document import Document

            schema = Document(Path(source)).root.value()
        else:
            schema = parse_json(
                source if is_inline else read_file(Path(source), limit=MAX_CONFIG_BYTES)
            )
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{name} is not JSON: {error}") from None
    if fault := schema_slip(schema) if isinstance(schema, dict) else "it must be an object":
        raise UsageError(f"{name} is no usable JSON Schema: {fault}")
    return dict(schema)
