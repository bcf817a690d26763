"""A recipe's examples, as the earlier turns that they are sent as."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.schemas.answer import AnswerSchema, json_schema_of
from relaycli.core.schemas.validation import violations
from relaycli.core.types import ModelMessage


class Example(NamedTuple):
    """A prompt, and the answer that it should get."""

    prompt: str
    output: Any


def rendered_examples(
    given: Iterable[Mapping[str, Any]], render: Callable[[dict[str, Any]], str]
) -> list[Example]:
    """Make each example's prompt from its variables. Raises `UsageError`."""
    examples = []
    for number, example in enumerate(given, 1):
        variables = {name: value for name, value in example.items() if name != "output"}
        try:
            if "output" not in example:
                raise UsageError("it has no 'output'")
            examples.append(Example(render(variables), to_jsonable_python(example["output"])))
        except (UsageError, TypeError) as error:
            raise UsageError(f"Example {number} cannot be used: {error}") from None
    return examples


def example_messages(
    examples: Iterable[Example], schema: AnswerSchema | None
) -> list[ModelMessage]:
    """Return the turns. An example that breaks the schema would teach that, so it is an error."""
    messages = []
    for number, (prompt, output) in enumerate(examples, 1):
        if schema is not None and (faults := violations(output, json_schema_of(schema))):
            raise UsageError(
                f"The output of example {number} does not match the schema: {faults[0]}"
            )
        answer = as_text(output) if schema is None else json_text(output)
        messages += [
            ModelMessage(role="user", content=prompt),
            ModelMessage(role="assistant", content=answer),
        ]
    return messages
