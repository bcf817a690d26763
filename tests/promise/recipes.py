"""The recipes that a seed can draw, each beside the plain code that it should equal."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.promise.model import AS_A_PART, OBJECTION


@dataclass(frozen=True)
class Recipe:
    settings: dict
    reference: Callable  # (row, ask) -> the row's answer
    columns: tuple = ("output",)  # Of the answer, in a table.
    refuses: tuple = ("agreement",)  # Options that the manual rules out.
    calls_at_once: int = 1  # The most that one row can have in flight.
    group_reference: Callable | None = None  # (the members' answers, ask) -> the group's answer


def object_with(name, schema):
    return {"type": "object", "properties": {name: schema}, "required": [name]}


LABEL = {
    "prompt": "label: {{ input }}",
    "schema": object_with("label", {"enum": ["bug", "praise"]}),
}
LIST = {
    "prompt": "list: {{ input }}",
    "schema": object_with("things", {"type": "array", "items": {"type": "string"}}),
}
IS_PRAISE = {"name": "praise", "that": "output.label == 'praise'"}
REPLY = {"prompt": "reply: {{ input }}"}
STEPS = [
    {"name": "kind", **LABEL},
    {"name": "cause", "prompt": "cause: {{ input }}", "when": "kind.label == 'bug'"},
    {"name": "cure", "prompt": "cure: {{ cause }}"},
    {"name": "greeting", "prompt": "greet: {{ team }}"},
]
GROUP_STEPS = [
    {"name": "reply", **REPLY},
    {
        "name": "digest",
        "prompt": "digest: {{ input }}",
        "group_by": "team",
        "vars": {"input": "{{ reply }}"},
    },
]
PROGRAM = [sys.executable, "-IS", str(Path(__file__).with_name("program.py"))]


def reply(row, ask):
    return ask(f"reply: {row['input']}")


def label(row, ask):
    return ask(f"label: {row['input']}")


def joined(row, ask):
    return "\n\n".join(ask(f"reply: {part}") for part in row["input"].split("\n\n"))


def merged(row, ask):
    """A part overlaps the next by a sentence, which is asked about so as to count it once."""
    paragraphs = row["input"].split("\n\n")
    things = []
    for number, part in enumerate(paragraphs, 1):
        if number < len(paragraphs):
            overlap = paragraphs[number].partition(". ")[0] + "."
            ask(f"list: {overlap}{AS_A_PART}")
            part += f"\n\n{overlap}"
        if len(paragraphs) > 1:
            part += AS_A_PART
        things += [thing for thing in ask(f"list: {part}")["things"] if thing not in things]
    return {"things": things}


def validated(row, ask):
    """A bug goes back to the model, which then takes it back."""
    first = label(row, ask)
    if first["label"] == "praise":
        return first
    return ask(f"label: {row['input']}\n{OBJECTION}")


def steps(row, ask):
    kind = label(row, ask)
    cause = cure = None
    if kind["label"] == "bug":
        cause = ask(f"cause: {row['input']}")
        cure = ask(f"cure: {cause}")
    return {"kind": kind, "cause": cause, "cure": cure, "greeting": ask(f"greet: {row['team']}")}


def digest(replies, ask):
    return {"digest": ask("digest: " + "\n\n".join(replies))}


def program(row, ask):
    draft = ask(f"draft: {row['input']}")
    return ask(f"polish: {draft}")


RECIPES = {
    "text": Recipe(REPLY, reply),
    "schema": Recipe(LABEL, label, ("label",), refuses=()),
    "join": Recipe(REPLY | {"split": 100, "combine": "join"}, joined, calls_at_once=3),
    "merge": Recipe(LIST | {"split": 100}, merged, ("things",), calls_at_once=3),
    "validate": Recipe(LABEL | {"validate": [IS_PRAISE]}, validated, ("label",)),
    "steps": Recipe(
        {"steps": STEPS}, steps, ("kind.label", "cause", "cure", "greeting"), calls_at_once=2
    ),
    "groups": Recipe(
        {"steps": GROUP_STEPS},
        reply,
        ("digest",),
        refuses=("agreement", "only_failed"),
        group_reference=digest,
    ),
    "program": Recipe(
        {"command": PROGRAM},
        program,
        refuses=("agreement", "provider_batch", "temperature", "pack"),
    ),
}
