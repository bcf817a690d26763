"""Recipes of several steps, with conditions and groups."""

import collections
import csv
import json
import random
import signal
import threading
import time
from pathlib import Path

import pytest
import yaml

from relaycli import Project, UsageError
from tests.support.command import json_lines, relay, start_relay, steady, wait_until
from tests.support.limits import Bucket
from tests.support.storm import SOAK_ROWS
from tests.support.upstream import Failure, Reply

LABEL = {
    "type": "object",
    "properties": {"label": {"enum": ["billing", "bug"]}},
    "required": ["label"],
}
KIND = {"name": "kind", "recipe": "classify"}
PROBLEM = {"name": "problem", "prompt": "Problem: {{ input }}", "when": "kind.label == 'billing'"}
DANISH = {"name": "danish", "recipe": "danish", "vars": {"input": "{{ problem }}"}}
DIGEST = {"name": "digest", "recipe": "sum", "group_by": "customer"}
TICKETS = "customer,input\nAda,paid twice\nBo,it crashes\nAda,it hangs\nBo,paid late\n"


def model(request):
    verb, _, text = request.prompt.partition(": ")
    if "refused" in text and verb in text:
        return Failure(400, "no")
    if verb == "Classify":
        return Reply(value={"label": "billing" if "paid" in text else "bug"})
    return Reply(f"{verb.lower()}({text})")


@pytest.fixture
def steps(server, configure):
    server.script(model)
    Path("in.csv").write_text(TICKETS)

    def write(*steps, recipes=None, **settings):
        own = {
            "classify": {"prompt": "Classify: {{ input }}", "schema": LABEL},
            "danish": {"prompt": "Danish: {{ input }}"},
            "sum": {"prompt": "Sum: {{ input }}"},
            "job": {"steps": list(steps)},
        }
        configure(recipes=own | (recipes or {}), **settings)

    return write


def each(*flags, **settings):
    return relay("run", "job", "--each", "in.csv", *flags, **settings)


def outputs(done):
    return [
        line["error"]["message"] if "error" in line else line["output"]
        for line in json_lines(done.stdout)
    ]


def table(path):
    return list(csv.reader(Path(path).open(newline="")))


def test_a_step_sees_those_before_it_and_is_null_when_it_has_nothing_to_do(steps, server):
    steps(KIND, PROBLEM, DANISH)
    first, second, *_ = outputs(each())
    assert first == {
        "kind": {"label": "billing"},
        "problem": "problem(paid twice)",
        "danish": "danish(problem(paid twice))",
    }
    assert second == {"kind": {"label": "bug"}, "problem": None, "danish": None}
    assert len(server.requests) == 8


def test_the_table_and_the_summary_go_by_step(steps, snapshot):
    steps(KIND, PROBLEM, DANISH)
    assert steady(each("-o", "out.csv").stderr) + Path("out.csv").read_text() == snapshot


@pytest.mark.parametrize(
    ("condition", "chosen"),
    [
        ("urgent", [1, 4]),
        ("not urgent and n > 2", [2, 3]),
        ("n == 7 or urgent == true", [1, 2, 4]),
        ("n == '007'", [2]),
        ("1 < n <= 7", [2, 4]),
    ],
)
def test_a_condition_reads_a_csv_files_numbers_and_truths(steps, condition, chosen):
    steps({"name": "sum", "recipe": "sum", "when": condition})
    Path("in.csv").write_text("n,urgent,input\n1,TRUE,a\n007,false,b\n10,0,c\n2.5,yes,d\n")
    assert [row for row, output in enumerate(outputs(each()), 1) if output["sum"]] == chosen


def test_one_input_needs_no_table(steps):
    steps(KIND, PROBLEM)
    answer = json.loads(relay("run", "job", "paid twice").stdout)
    assert answer == {"kind": {"label": "billing"}, "problem": "problem(paid twice)"}


def test_an_edit_pays_for_its_step_and_for_what_changes_with_it(steps, server):
    steps(KIND, PROBLEM, DANISH)
    each()
    server.script(lambda r: Reply("problem(paid twice)") if "twice" in r.prompt else model(r))
    steps(KIND, PROBLEM | {"prompt": "Fault: {{ input }}"}, DANISH)
    each()
    assert sorted(request.prompt for request in server.requests[8:]) == [
        "Danish: fault(paid late)",
        "Fault: paid late",
        "Fault: paid twice",
    ]


def test_a_row_does_not_wait_for_other_rows_first_step(steps, server):
    has_flowed = threading.Event()

    def slow_first_row(request):
        if request.prompt == "Problem: paid late":
            has_flowed.set()
        if request.prompt == "Classify: paid twice" and not has_flowed.wait(30):
            return Failure(400)
        return model(request)

    steps(KIND, PROBLEM)
    server.script(slow_first_row)
    each("-j", 4)


def test_each_profile_keeps_its_own_limit(steps, server):
    running, most, lock = collections.Counter(), collections.Counter(), threading.Lock()

    def counting(request):
        name = request.body["model"]
        with lock:
            running[name] += 1
            most[name] = max(most[name], running[name])
        time.sleep(0.1)
        with lock:
            running[name] -= 1
        return model(request)

    strong = {"provider": "openai-compatible", "model": "strong", "base_url": server.url}
    steps(
        KIND,
        PROBLEM | {"profile": "strong"},
        profiles={"strong": strong | {"queue": {"max_concurrent": 1}}},
    )
    server.script(counting)
    Path("in.csv").write_text("input\n" + "".join(f"paid {n}\n" for n in range(12)))
    each()
    assert most["strong"] == 1 < most["m"]


def test_a_failed_step_ends_its_row_and_is_named(steps, server):
    steps(KIND, PROBLEM, DANISH)
    Path("in.csv").write_text("input\npaid; Problem refused\npaid\n")
    failed, answered = outputs(each(exits=1))
    assert failed.startswith("Step 'problem': ")
    assert answered["danish"]
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ({"recipe": "clasify"}, "no recipe 'clasify'"),
        ({"recipe": "job"}, "circle: job → job"),
        ({"prompt": "{{ kind.lable }}"}, "no field 'lable'"),
        ({"prompt": "{{ input }}", "when": "kind.lable == 1"}, "no field 'lable'"),
        ({"prompt": "{{ input }}", "when": "kind.label =="}, "when"),
        ({"prompt": "{{ knid }}"}, "no column 'knid'"),
        ({"prompt": "{{ input }}", "name": "kind"}, "earlier step has that name"),
        ({"recipe": "sum", "vars": {"inptu": "x"}}, "no variable 'inptu'"),
        ({"recipe": "sum", "group_by": "kind.lable"}, "no field 'lable'"),
        ({"recipe": "sum", "group_by": "custmer"}, "no column 'custmer'"),
        ({"prompt": "{{ input }} {{ customer }}", "group_by": "kind.label"}, "no 'customer'"),
        ({"recipe": "sum", "when": "kind.label = 'bug'"}, "write =="),
        ({"recipe": "sum", "when": "kind == 'bug'"}, "as in kind.label"),
        ({"recipe": "sum", "when": "kind.label in ['bug', 'biling']"}, "never 'biling'"),
        ({"recipe": "sum", "vars": {"input": "kind.label"}}, "Write '{{ kind.label }}'"),
        ({"recipe": "sum", "profile": "nowhere"}, "nowhere"),
    ],
)
def test_a_mistake_is_named_with_its_line_before_any_call(steps, server, second, said):
    steps(KIND, {"name": "second"} | second)
    lines = Path("profiles.yaml").read_text().splitlines()
    start = max(n for n, line in enumerate(lines, 1) if line.lstrip().startswith("- name"))
    message = each(exits=2).stderr
    assert said in message
    assert any(f"profiles.yaml:{n}" in message for n in range(start, len(lines) + 1))
    assert server.requests == []


def test_groups_come_in_order_with_their_keys_and_count(steps):
    steps(KIND, DIGEST)
    each("-o", "out.csv")
    assert table("out.csv") == [
        ["customer", "count", "digest", "error"],
        ["Ada", "2", "sum(paid twice\n\nit hangs)", ""],
        ["Bo", "2", "sum(it crashes\n\npaid late)", ""],
    ]


def test_a_group_has_the_members_that_are_picked_and_later_steps_see_its_keys(steps):
    digest = DIGEST | {"group_by": ["kind.label"], "when": "customer != 'Bo'"}
    digest["vars"] = {"input": "{{ customer }}/{{ input }}"}
    steps(KIND, digest, {"name": "title", "prompt": "Title: {{ kind.label }} {{ count }}"})
    each("-o", "out.csv")
    assert table("out.csv") == [
        ["kind.label", "count", "digest", "title", "error"],
        ["billing", "1", "sum(Ada/paid twice)", "title(billing 1)", ""],
        ["bug", "1", "sum(Ada/it hangs)", "title(bug 1)", ""],
    ]


@pytest.mark.parametrize(("key", "spared"), [("customer", 1), ("kind.label", 0)])
def test_a_group_that_may_lack_a_failed_row_fails(steps, key, spared):
    steps(KIND, DIGEST | {"group_by": key})
    Path("in.csv").write_text(TICKETS + "Bo,Classify refused\n")
    said = outputs(each(exits=1))
    assert sum(isinstance(each, dict) for each in said) == spared
    assert "Row 5 may belong to this group" in said[1]


def test_a_failed_row_that_no_group_wants_still_fails_the_run(steps):
    steps(KIND, DIGEST | {"when": "customer == 'Ada'"})
    Path("in.csv").write_text(TICKETS + "Bo,Classify refused\n")
    assert outputs(each(exits=1)) == [{"digest": "sum(paid twice\n\nit hangs)"}]


def test_a_long_group_is_split(steps, server):
    steps(DIGEST, profile={"context_window_tokens": 2000})
    rows = "".join(f"Ada,This is complaint number {n} of many.\n" for n in range(600))
    Path("in.csv").write_text(f"customer,input\n{rows}")
    server.script(Reply("short"))
    assert outputs(each()) == [{"digest": "short"}]
    prompts = [request.prompt for request in server.requests]
    assert max(map(len, prompts)) < 8000
    assert all(any(f"number {n} of" in prompt for prompt in prompts) for n in range(600))


def test_one_budget_holds_for_all_steps_and_makes_no_partial_group(steps, server):
    steps(KIND, DIGEST, profile={"costs": {"input_per_1m": 10_000, "output_per_1m": 0}})
    assert each("--max-cost", 2, "-j", 1, exits=1).stdout == ""
    assert len(server.requests) == 2
    each()
    assert len(server.requests) == 6


def test_a_cassette_replays_the_whole_job(steps, server):
    steps(KIND, PROBLEM, DIGEST | {"vars": {"input": "{{ problem }}"}})
    recorded = outputs(each("--record", "c.jsonl"))
    assert recorded[0] == {"digest": "sum(problem(paid twice))"}
    server.script(Failure(500))
    assert outputs(each("--replay", "c.jsonl")) == recorded


def test_a_dry_run_says_what_cannot_be_known(steps, server, snapshot):
    steps(KIND, PROBLEM, DANISH, DIGEST)
    assert each("--dry-run").stderr == snapshot
    assert server.requests == []


def test_an_eval_scores_a_steps_field(steps):
    steps(KIND, PROBLEM)
    Path("cases.csv").write_text("input,gold\npaid,billing\ncrash,bug\npaid,bug\n")
    done = relay("eval", "job", "--each", "cases.csv", "--expect", "kind.label=gold", exits=None)
    assert "2/3" in done.stdout


def test_what_has_no_answer_for_one_row_is_refused(steps, server):
    steps(KIND, DIGEST)
    assert "makes groups" in relay("run", "job", "x", "--var", "customer=a", exits=2).stderr
    assert "redone alone" in each("-o", "o.csv", "--only-failed", exits=2).stderr
    assert server.requests == []


def test_a_recipe_file_finds_its_steps_beside_it(steps):
    steps(KIND)
    Path("jobs").mkdir()
    Path("jobs/shout.yaml").write_text("prompt: 'Shout: {{ input }}'")
    Path("jobs/job.yaml").write_text(
        yaml.safe_dump({"steps": [KIND, {"name": "loud", "recipe": "shout.yaml"}]})
    )
    assert json.loads(relay("run", "jobs/job.yaml", "hi").stdout)["loud"] == "shout(hi)"


async def test_from_python_a_mapping_is_a_recipe(steps):
    steps(KIND)
    async with Project() as project:
        result = await project.run({"steps": [KIND, PROBLEM]}, "paid")
        assert result.output == {"kind": {"label": "billing"}, "problem": "problem(paid)"}
        async with project.batch({"steps": [KIND, DIGEST]}, "in.csv") as batch:
            assert [each.input["customer"] async for each in batch] == ["Ada", "Bo"]
        with pytest.raises(UsageError, match="no recipe 'nothing'"):
            await project.run({"steps": [{"name": "a", "recipe": "nothing"}]}, "x")


@pytest.mark.soak
def test_steps_and_groups_survive_a_bad_night(steps, server):
    dice, paid, lock = random.Random(3), collections.Counter(), threading.Lock()
    bucket, down_until = Bucket(time.monotonic, per_second=600, capacity=100), [0]
    count, customers = SOAK_ROWS // 2, SOAK_ROWS // 10

    def moody(request):
        with lock:
            if time.monotonic() < down_until[0]:
                return Failure(503)
            if not bucket.take(1)[0]:
                return Failure(429, headers={"retry-after-ms": "100"})
            paid[request.prompt] += 1
        return model(request)

    steps(KIND, PROBLEM, DIGEST | {"vars": {"input": "{{ problem }}"}}, profile={"max_retries": 3})
    server.script(moody)
    rows = [(f"c{n % customers}", f"{'paid' if n % 3 else 'crash'} {n}") for n in range(count)]
    Path("in.csv").write_text("customer,input\n" + "".join(f"{c},{t}\n" for c, t in rows))
    members = collections.defaultdict(list)
    for customer, text in rows:
        if "paid" in text:
            members[customer].append(f"problem({text})")
    before_groups = count + sum(map(len, members.values()))
    stops = [
        (0.2, signal.SIGKILL),
        (0.5, signal.SIGINT),
        (0.8, signal.SIGTERM),
        (1, signal.SIGKILL),
    ]
    for share, number in stops:
        with start_relay("run", "job", "--each", "in.csv", "-j", 8, "-o", "out.csv") as process:
            goal = before_groups * share + 10
            wait_until(lambda goal=goal: len(paid) >= goal - 30)
            down_until[0] = time.monotonic() + dice.choice([0.3, 0.6])
            wait_until(lambda goal=goal: len(paid) >= goal)
            process.send_signal(number)
            process.communicate()
    each("-j", 8, "-o", "out.csv")
    assert table("out.csv")[1:] == [
        [customer, str(len(texts)), "sum({})".format("\n\n".join(texts)), ""]
        for customer, texts in members.items()
    ]
    assert paid.total() - len(paid) <= 2 * 8
