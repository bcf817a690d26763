from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from relaycli import UsageError
from relaycli.config.builtin import BUILT_IN_RECIPES, BUILT_IN_TOOL_NAMES
from relaycli.config.discovery import load_config
from relaycli.config.recipes import RecipeSettings
from relaycli.config.templates import render
from relaycli.engine.tools.builtin import BUILT_IN_FUNCTIONS
from tests.support.command import DATA, ROOT
from tests.support.strategies import json_values


def load(text):
    Path("p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(Path("p.yaml"), {}).config


def refusal(text):
    with pytest.raises(UsageError) as raised:
        load(text)
    return str(raised.value)


def test_every_mistake_is_reported_at_once(snapshot):
    text = """\
default: primry
profile: {}
profiles:
  laptop:
    provider: olama
    model: a
    model: b
    max_retries: many
    max_steps: true
    queue: {max_concurent: 2}
    api_key: sk-secret-value
  hosted: {provider: openai, isolate: false, base_url: "localhost:1"}
  bare: {provider: openai-compatible, model: m}
  primary:
    kind: composite
    candidates:
      - laptop
      - labtop
      - empty
  empty: {kind: composite, candidates: []}
recipes:
  triage:
    prompt: "{{ input"
    schema: {type: objekt}
    tools: [ad]
    sytem: x
tools:
  add: {command: python3 add.py}
  both: {}
"""
    assert refusal(text) == snapshot


@pytest.mark.parametrize("model", ["4.10", "no", "2026-01-01", "007", "true", "1e3", "12:30"])
def test_a_model_stays_the_text_it_is(model):
    assert (
        load(f"profiles: {{p: {{provider: ollama, model: {model}}}}}").profiles["p"].model == model
    )


def test_other_spellings_of_one_file():
    clean = "profiles:\n  p:\n    provider: open-router\n    model: m\n"
    clean += "    costs: {input_per_1m: 1, output_per_1m: 2}\n"
    camel = clean.replace("_per_1m", "Per1M").replace("open-router", "OpenRouter")
    saved_on_windows = (
        b"\xef\xbb\xbf" + f"---\n# hi\n\n{clean}recipes:\n".replace("\n", "\r\n").encode()
    )
    assert load(clean) == load(camel) == load(saved_on_windows)


def test_anchors_merge():
    config = load("profiles:\n  a: &a {provider: ollama, model: x}\n  b: {model: y, <<: *a}")
    assert config.profiles["b"].provider == "ollama"
    assert config.profiles["b"].model == "y"


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (BOMB, "aliases expanded"),
        ("#" * (4 * 2**20 + 1), "4 MiB"),
        ("a: " + "[" * 100_000, "200 levels"),
        ("a: &a [*a]", "no anchor"),
        ("profiles:\n\tp: {}", "p.yaml:2: this is not YAML"),
        ("recipes:\n  r:\n    prompt: {{ input }}", "p.yaml:3: a key must be text"),
        ("a: 1\n---\nb: 2", "second document"),
        ("- a", "must be a mapping"),
        ("recipes: {mine.yaml: {prompt: theirs}}", "would read as a file"),
        ("version: 2", "upgrade"),
        ("default: x".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_used_names_the_cause(text, named):
    assert named in refusal(text)


FULL = yaml.safe_load((DATA / "stored/profiles-v1.yaml").read_text())


@given(st.data(), json_values.filter(lambda value: "\\ud" not in ascii(value)))
def test_any_value_anywhere_loads_or_is_explained(data, value):
    def spoil(node):
        if not isinstance(node, dict) or not node or data.draw(st.integers(0, 4)) == 0:
            return value
        key = data.draw(st.sampled_from(list(node)))
        return node | {key: spoil(node[key])}

    try:
        config = load(yaml.safe_dump(spoil(FULL)))
    except UsageError as error:
        assert str(error).startswith("p.yaml:")  # noqa: PT017
    else:
        assert "ask" in config.recipes


@pytest.mark.parametrize("path", sorted((ROOT / "profiles").glob("*.yaml")), ids=lambda p: p.name)
def test_the_example_files_load(path):
    assert load_config(path, {}).config.profiles


def test_the_built_in_recipes_and_tool_names_are_valid():
    for name, fields in BUILT_IN_RECIPES.items():
        assert RecipeSettings(**fields) == load_config(None, {}).config.recipes[name]
    assert tuple(BUILT_IN_FUNCTIONS) == BUILT_IN_TOOL_NAMES


@pytest.mark.parametrize(
    "template", ["{{ x.__class__.__mro__ }}", "{% include 'p.yaml' %}", "{{ x.pop() }}"]
)
def test_a_template_reaches_nothing(template):
    with pytest.raises(UsageError, match="template failed"):
        render(template, {"x": [1]})


def test_loading_works_out_no_expression():
    recipe = load(
        "recipes: {r: {prompt: '{{ 9**(9**9) }} {% if 9**(9**9) %}{% endif %}'}}"
    ).recipes["r"]
    assert recipe.variables == set()


def test_the_version_may_be_in_quotes_but_no_later_one_is_read():
    assert load('version: "1"\ndefault: ollama:m').default == "ollama:m"
    assert "reads version 1; upgrade it" in refusal("version: 2")
