"""Which rows form a group, and how many steps a recipe may have."""

import json
from pathlib import Path

import pytest

from relaycli.config.recipes import RecipeSettings
from relaycli.config.steps import resolve_steps
from relaycli.runs.batch.groups import Groups
from relaycli.runs.output.outcomes import RowOutcome
from tests.support.command import json_lines, relay
from tests.support.upstream import Failure, Reply

ECHO = {"name": "echo", "prompt": "{{ input }}"}
DIGEST = {"name": "digest", "prompt": "{{ input | replace('\n\n', '+') }}", "group_by": "key"}


@pytest.fixture
def run(server, configure):
    server.script(lambda r: Failure(400) if r.prompt == "refused" else Reply(r.prompt))

    def digests(steps, rows, **settings):
        configure(recipes={"job": {"steps": steps}})
        Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        lines = json_lines(relay("run", "job", "--each", "in.jsonl", **settings).stdout)
        return [
            (line["input"].get("key"), None if "error" in line else line["output"]["digest"])
            for line in lines
        ]

    return digests


@pytest.mark.parametrize(
    ("first", "other", "same"),
    [
        (2**63 + 1, 2**63 + 2, 2**63 + 1),
        (10**30 + 1, 10**30 + 2, 10**30 + 1),
        ("007", "7", " 007 "),
        ("1.10", "1.1", "1.10"),
        (1, True, 1.0),
        (["x", "y"], ["x"], ["y", "x", "y"]),
        ('["x","y"]', '["x"]', '["y", "x"]'),
        (
            {"id": 2**63 + 1, "of": [1, 2]},
            {"id": 2**63, "of": [1, 2]},
            {"of": [2, 1], "id": 2**63 + 1},
        ),
    ],
)
def test_keys_are_exact_and_a_list_is_a_set(run, first, other, same):
    rows = [{"key": first, "input": "a"}, {"key": other, "input": "b"}, {"key": same, "input": "c"}]
    assert run([DIGEST], rows) == [(first, "a+c"), (other, "b")]


def test_no_key_makes_one_group_of_all_rows(run, server):
    assert run([DIGEST | {"group_by": []}], ["a", "b", "c"]) == [(None, "a+b+c")]
    assert len(server.requests) == 1


def test_the_group_of_all_rows_fails_with_any_of_them(run):
    assert run([ECHO, DIGEST | {"group_by": []}], ["a", "refused"], exits=1) == [(None, None)]


def test_a_key_keeps_its_columns_decimal_mark(run):
    rows = [{"key": "1.200", "input": "a"}, {"key": "0,5", "input": "b"}]
    later = {"name": "digest", "prompt": "large", "when": "key == 1200"}
    first = DIGEST | {"name": "first", "when": "input == 'a'"}
    assert run([first, later], rows) == [("1.200", "large")]


@pytest.mark.parametrize(
    ("changes", "digest"),
    [
        ({"when": "echo != 'x' and n < 10"}, "a"),
        ({"when": "echo != 'x' or n < 10"}, None),
        ({"when": "small or echo != 'x'"}, None),
        ({"vars": {"input": "{{ small }}"}}, "a"),
    ],
)
def test_a_failed_row_fails_only_a_group_that_it_may_join(run, changes, digest):
    small = {"name": "small", "prompt": "{{ input }}", "when": "n < 10"}
    rows = [{"key": "k", "n": "9", "input": "a"}, {"key": "k", "n": "10", "input": "refused"}]
    assert run([small, ECHO, DIGEST | changes], rows, exits=1) == [("k", digest)]


def test_an_old_column_does_not_stand_for_a_failed_steps_answer(run):
    rows = [{"key": "old", "input": "a"}, {"key": "old", "input": "refused"}]
    assert run([ECHO | {"name": "key"}, DIGEST], rows, exits=1) == [("a", None)]


async def test_a_skipped_row_joins_no_group():
    recipe = RecipeSettings.model_validate({"steps": [DIGEST]})
    stage = resolve_steps("job", recipe, {}, RecipeSettings.loaded).stages[0]
    with Groups(stage) as groups:
        await groups.take(RowOutcome(1, {"key": "k", "input": ""}))
        assert list(groups.rows()) == []


@pytest.mark.parametrize(
    ("depth", "names", "said"), [(21, "a", "20 levels"), (19, "ab", "1,000 steps"), (20, "a", "")]
)
def test_nested_steps_have_limits(server, configure, depth, names, said):
    server.script(Reply("done"))
    recipes = {f"r{depth}": {"prompt": "{{ input }}"}}
    for n in range(depth):
        recipes[f"r{n}"] = {"steps": [{"name": name, "recipe": f"r{n + 1}"} for name in names]}
    configure(recipes=recipes)
    assert said in relay("run", "r0", "hi", exits=2 if said else 0).stderr
    assert len(server.requests) == (0 if said else 1)
