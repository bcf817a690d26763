"""The ways in which users call relay. Each turns a piece of work into a command to time."""

import json
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.features.inputs import LABELS, write_text
from tests.benchmarks.measuring import PYTEST, PYTHON, RELAY, measure

CALLER = [PYTHON, Path(__file__).with_name("callers.py")]
LABEL = f"label: {'|'.join(LABELS)}, problem, is_urgent: bool"
FEE = {"type": "object", "properties": {"amount": {"type": "integer"}, "quote": {"type": "string"}}}
FEES = {"type": "object", "properties": {"fees": {"type": "array", "items": FEE}}}
CLASSIFY = {"prompt": "Classify this ticket: {{ input }}", "schema": LABEL}
STEPS = [
    {"name": "kind", **CLASSIFY},
    {"name": "cause", "prompt": "What went wrong? {{ input }}", "when": "kind.label == 'bug'"},
    {"name": "danish", "prompt": "In Danish, for {{ id }}: {{ cause }}"},
]
DIGEST = {"name": "digest", "prompt": "Sum up {{ customer }}: {{ input }}", "group_by": "customer"}
RECIPES = {
    "label": CLASSIFY,
    "sort": {**CLASSIFY, "schema": f"label: {'|'.join(LABELS)}"},
    "validated": {**CLASSIFY, "validate": [{"name": "short", "that": "output.problem | length"}]},
    "counting": {"prompt": "{{ input }}", "tools": ["size"]},
    "steps": {"steps": STEPS},
    "groups": {"steps": [STEPS[0], DIGEST]},
    "program": {"command": ["cat"]},
    "digest": {"prompt": "Sum this up. {{ input }}", "split": 2000},
    "fees": {"prompt": "List fees. {{ input }}", "schema": FEES, "split": 2000},
    "quoted": {"prompt": "List fees. {{ input }}", "schema": FEES, "quotes": ["fees.quote"]},
}
RECIPES["quoted-parts"] = {**RECIPES["quoted"], "split": 2000}
TOOL = 'def size(text: str) -> int:\n    """Count letters."""\n    return len(text)\n'
RECIPE_TEST = """
from pathlib import Path

def test_recipe(relay):
    assert relay.run({recipe!r}, Path({file!r}).read_text()).text
"""


class Work(NamedTuple):
    """A recipe, on rows or else on the `files` among the options, which are `Project`'s."""

    recipe: str
    rows: str
    options: dict


def batch(recipe, rows, **options):
    return Work(recipe, rows, {"jobs": 32, **options})


def single(recipe, file, **options):
    return Work(recipe, "", {"files": [file], **options})


def write_profiles(url):
    """Write the profiles file, and return the variables under which relay finds it."""
    model = {"provider": "openai-compatible", "base_url": url, "context_window_tokens": 10**8}
    profiles = {name: {**model, "model": name} for name in ("m", "other")}
    tools = {"size": {"python": "tools.py:size", "approval": "auto"}}
    settings = {"default": "m", "profiles": profiles, "recipes": RECIPES, "tools": tools}
    write_text(TOOL, "tools.py")
    write_text(json.dumps(settings), "profiles.yaml")
    return variables(url)


def variables(url):
    return {"RELAY_PROFILES": str(Path("profiles.yaml").absolute()), "OPENAI_BASE_URL": url}


def run_first(command):
    """Run a command whose cache, recording or log the timed one needs."""
    profiles = json.loads(Path("profiles.yaml").read_text())["profiles"]
    measure(*command, **variables(profiles["m"]["base_url"]))


def command(work):
    arguments = [RELAY, "run", work.recipe]
    if work.rows:
        arguments += ["--each", work.rows]
    for name, value in work.options.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "files":
            arguments += ["--file", *value]
        elif value is True:
            arguments.append(flag)
        else:
            arguments += [flag, value]
    return arguments


def project(work):
    return [*CALLER, "project", work.recipe, work.rows, json.dumps(work.options)]


def apply(work):
    options = {name: value for name, value in work.options.items() if name != "output"}
    return [*CALLER, "apply", work.recipe, work.rows, json.dumps(options)]


def pytest(work):
    """Replay a test that runs the recipe through the fixture."""
    [file] = work.options["files"]
    return replayed_suite(RECIPE_TEST.format(recipe=work.recipe, file=file))


def replayed_suite(source, *options):
    suite = [*PYTEST, write_text(source, "test_suite.py"), *options]
    run_first([*suite, "--relay-record"])
    return suite


WAYS = {"command": command, "Project": project, "apply": apply, "pytest": pytest}
