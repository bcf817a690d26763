import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.command import json_lines, relay, shell, start_relay, steady, wait_until
from tests.support.terminal import Terminal
from tests.support.upstream import Events, Failure, Hang, Raw, Reply

LABEL = '{"type":"object","properties":{"label":{"type":"string"}},"required":["label"]}'


def test_the_answer_alone_goes_to_stdout(server, configure, snapshot):
    configure({"costs": {"input_per_1m": 1, "output_per_1m": 10}})
    done = relay("run", "ask", "hi")
    assert done.stdout == "HI\n"
    assert steady(done.stderr) == snapshot


def test_json_output(server, snapshot):
    [answer] = json_lines(relay("run", "ask", "hi", "--json").stdout)
    assert answer | {"latencyMs": 0} == snapshot


def test_a_phrase_is_short_for_ask(server):
    assert relay("run", "what is " + "x" * 5000).stdout.startswith("WHAT IS XXX")


def test_text_files_and_stdin_make_the_input(server):
    Path("a.txt").write_text("\ufefffile")
    relay("run", "ask", "text", "-f", "a.txt", "--system", "{{ as typed }}", stdin="piped\n")
    assert server.requests[0].body["messages"] == [
        {"role": "system", "content": "{{ as typed }}"},
        {"role": "user", "content": "text\n\nfile\n\npiped\n"},
    ]


def test_a_recipe_file_with_variables(server):
    Path("greet.yaml").write_text("prompt: Hi {{ name }} of {{ team }}\nvars: {team: 007}")
    assert relay("run", "greet.yaml", "--var", "name=a=b").stdout == "HI A=B OF 007\n"


def test_input_is_never_a_template(server):
    text = "{{ name }} {% raw %} $HOME"
    relay("run", "summarise", "--var", "length={{ 1+1 }}", stdin=text)
    assert text in server.requests[0].prompt
    assert "{{ 1+1 }}" in server.requests[0].prompt


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["summarize", "x"], "Did you mean 'summarise'"),
        (["summarise", "x", "--var", "lenght=1"], "Did you mean 'length'"),
        (["summarise", "x", "--var", "length"], "NAME=VALUE"),
        (["ask", "x", "--option", ""], "NAME=VALUE"),
        (["typo"], "nmae"),
        (["typo", "text", "--var", "nmae=1"], "has no {{ input }}"),
        (["ask"], "got no input"),
        (["ask", "-f", "missing.txt"], "missing.txt: No such file"),
        (["ask", "x", "-m", "mian"], "Did you mean 'main'"),
        (["ask", "x", "-m", "opnai:gpt"], "Did you mean 'openai'"),
        (["ask", "x", "-m", "openai-compatible:m"], "--base-url"),
        (["ask", "x", "--base-url", "localhost:1"], "whole URL"),
        (["ask", "x", "--schema", "{"], "not JSON"),
        (["ask", "x", "--schema", '{"type": "objekt"}'], "no usable JSON Schema"),
        (["ask", "x", "--schema", '{"$ref": "http://127.0.0.1:1/s"}'], "none is fetched"),
        (["ask", "x", "--schema", '{"name": "string"}'], "no keyword that constrains"),
        (["ask", "x", "--schema", '{"type": "object", "requried": []}'], "mean 'required'"),
        (["my recipes/triage.yaml"], "No such file"),
        (["ask", "what", "is", "this"], "goes in quotes"),
        (["extract", "x"], "needs --schema"),
        (["ask", "x", "--tool", "ad"], "Did you mean 'add'"),
        (["ask", "x", "--record", "a", "--replay", "b"], "only one of"),
        (["ask", "x", "--record", "."], "Cannot write"),
        (["ask", "x", "--replay", "none.jsonl"], "Cannot read"),
        (["ask", "x", "--limit", "1"], "--limit goes with --each"),
        (["ask", "x", "--jsno"], "--json"),
    ],
)
def test_wrong_usage_is_named_and_costs_nothing(server, configure, arguments, named):
    configure(recipes={"typo": {"prompt": "Hi {{ nmae }}"}})
    assert named in relay("run", *arguments, exits=2).stderr
    assert not server.requests


def test_input_that_is_not_utf8(server):
    message = relay("run", "ask", stdin=b"caf\xe9", exits=2).stderr
    assert "UTF-8" in message
    assert "--encoding" in message
    assert "--encoding" in shell(r"relay run ask $'caf\xe9'").stderr
    assert relay("run", "ask", "--encoding", "latin-1", stdin=b"caf\xe9").stdout == "CAFÉ\n"


def test_input_past_the_limit_is_refused(server):
    assert "32 MiB" in shell("yes | relay run ask").stderr
    assert not server.requests


def test_an_idle_stdin_is_named(server):
    with start_relay("run", "ask", "hi", stdin=subprocess.PIPE) as process:
        assert "--no-stdin" in process.stderr.readline()
        assert process.communicate("")[0] == "HI\n"


def test_no_stdin_leaves_a_loop_its_lines(server):
    loop = "printf 'a\\nb\\n' | while read -r x; do relay run ask $x --no-stdin; done"
    assert shell(loop).stdout == "A\nB\n"


def test_the_order_of_targets(server, configure):
    profiles = {n: {"provider": "ollama", "model": n} for n in ("flag", "recipe", "variable")}
    configure(profiles=profiles, recipes={"own": {"prompt": "x", "profile": "recipe"}})

    def target(*arguments, **env):
        return json.loads(relay("run", *arguments, "--dry-run", env=env).stdout)["target"]

    assert target("own", "-m", "flag", RELAY_MODEL="variable") == "flag"
    assert target("own", RELAY_MODEL="variable") == "recipe"
    assert target("ask", "x", RELAY_MODEL="variable") == "variable"
    assert target("ask", "x") == "main"
    assert target("ask", "x", RELAY_PROFILES="").startswith("local:")
    assert not server.requests


@pytest.mark.parametrize(
    ("step", "code", "named"),
    [
        (Failure(401, "bad key"), 3, "bad key"),
        (Failure(429, headers={"retry-after": "3600"}), 4, "3600 s"),
        (Failure(503), 4, "503"),
        (Failure(400, "too long"), 5, "too long"),
        (Reply(""), 5, "empty"),
        (Reply("no", stop="refusal"), 5, "declined"),
        (Raw("<html>Sign in</html>", "text/html"), 5, "other than a model's reply"),
        (Reply("half a reply", cut=True), 4, "connection"),
    ],
)
def test_each_failure_has_its_exit_code(server, step, code, named):
    server.script(step)
    assert named in relay("run", "ask", "hi", exits=code).stderr


def test_a_timeout_is_exit_4(server, configure):
    configure({"request_timeout_ms": 100})
    server.script(Hang())
    assert "timed out" in relay("run", "ask", "hi", exits=4).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_call_is_not_recorded(server, number):
    server.script(Hang())
    with start_relay("run", "ask", "hi", "--record", "c.jsonl") as process:
        wait_until(lambda: server.requests)
        process.send_signal(number)
        assert process.communicate() == ("", "")
    assert process.returncode == 128 + number
    assert Path("c.jsonl").read_text() == ""


def test_a_cut_answer_is_printed_but_never_exit_0(server):
    server.script(Reply("Once upon", stop="length"))
    assert relay("run", "ask", "hi", exits=5).stdout == "Once upon\n"
    assert relay("run", "ask", "hi", "--allow-partial").stdout == "Once upon\n"


def test_after_streamed_text_there_is_no_retry(server, configure):
    configure({"max_retries": 3})
    server.script(Reply("abcdefgh", cut=True))
    assert relay("run", "ask", "hi", "--stream", exits=4).stdout == "ab\n"
    assert len(server.requests) == 1


def test_a_passing_fault_is_retried(server, configure):
    configure({"max_retries": 1})
    server.script(Failure(529), Reply("fine"))
    done = relay("run", "ask", "hi")
    assert done.stdout == "fine\n"
    assert "retry 1 of 1" in done.stderr


def test_a_dead_first_choice_is_not_waited_for(server, configure, closed_url):
    dead = {"provider": "ollama", "model": "x", "base_url": closed_url}
    both = {"kind": "composite", "candidates": ["dead", "openai:no-key", "main"]}
    configure(profiles={"dead": dead, "both": both})
    done = relay("run", "ask", "hi", "-m", "both", "--json")
    assert json.loads(done.stdout)["profile"] == "main"
    assert "dead failed, so openai:no-key is next: Cannot connect" in done.stderr
    assert "OPENAI_API_KEY is not set" in done.stderr
    assert "retry" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["--stream"]])
def test_reasoning_stays_off_stdout(server, flags):
    server.script(Reply("<think>hmm, well</think>\n\nParis"))
    done = relay("run", "ask", "hi", *flags)
    assert done.stdout == "Paris\n"
    assert "hmm, well" in done.stderr


@pytest.mark.parametrize(
    "step",
    [
        Reply('<think>{"x":1}</think>{"label":"bug"}'),
        Reply('```json\n{"label": "bug"}\n```'),
        Reply(calls=[("answer", {"label": "bug"})]),
    ],
)
def test_a_schema_gives_the_value(server, step):
    server.script(step)
    assert relay("run", "extract", "hi", "--schema", LABEL).stdout == '{"label":"bug"}\n'


@pytest.mark.parametrize("wrong", ["Sure! It is a bug.", '{"label":7}'])
def test_an_answer_off_its_schema_gets_one_repair(server, wrong):
    server.script(Reply(wrong))
    assert relay("run", "ask", "hi", "--schema", LABEL, exits=5).stdout == f"{wrong}\n"
    assert len(server.requests) == 2
    assert "does not fit the schema" in server.requests[1].prompt
    server.script(Reply(wrong), Reply(value={"label": "bug"}))
    answer = json.loads(relay("run", "ask", "hi", "--schema", LABEL, "--json").stdout)
    assert answer["output"] == {"label": "bug"}
    assert answer["steps"] == 2
    assert answer["usage"]["inputTokens"] == 200


def test_any_string_is_printed_recorded_and_replayed(server):
    server.script(Reply("a\ud83d \u2028 \x00 😀"))
    live = relay("run", "ask", "\u2028 x", "--record", "c.jsonl", env={"LC_ALL": "C"})
    assert live.stdout == "a\ufffd \u2028 \x00 😀\n"
    assert relay("run", "ask", "\u2028 x", "--replay", "c.jsonl").stdout == live.stdout
    [line] = relay("replay", "c.jsonl", "--json").stdout.splitlines()
    assert json.loads(line)["result"]["outputText"] == "a\ud83d \u2028 \x00 😀"


def test_a_character_split_between_chunks_is_whole(server):
    halves = [{"choices": [{"delta": {"content": half}}]} for half in ("\ud83d", "\ude00")]
    server.script(Events([*halves, {"choices": [{"finish_reason": "stop"}]}]))
    assert relay("run", "ask", "hi", "--stream").stdout == "😀\n"


def test_odd_pipes(server):
    server.script(Reply("line\n" * 100_000))
    done = shell("relay run ask hi --stream --record c.jsonl | head -n 1")
    assert done.stdout == "line\n"
    assert len(json_lines(Path("c.jsonl"))) == 1
    assert shell("relay replay c.jsonl | head -c 1").stderr == ""
    assert shell("relay run ask hi --replay <(cat c.jsonl) <&- 2>&- | wc -l").stdout == "100000\n"
    assert shell("relay run ask hi 0>/dev/null | wc -l").stdout == "100000\n"
    full = shell("relay run ask hi > /dev/full")
    assert full.returncode == 1
    assert "No space left" in full.stderr


def test_a_terminal_gets_live_markdown_and_no_escapes(server):
    server.script(
        Reply(
            "# Title\n\n**strong** [bold] <b>x</b> \x1b]52;c;aGk=\x07\none\n\n- item\n\n<http://x/%1B%5D52;c;aGk=%07>"
        )
    )
    with Terminal("run", "ask", "hi", "--record", "c.jsonl") as terminal:
        assert terminal.exit_code() == 0
        assert r"strong [bold] <b>x</b> \x1b]52;c;aGk=\x07" + "\none" in terminal.text
        assert terminal.text.count("• item") == terminal.text.count("Title") == 1
    assert server.requests[0].body["stream"]
    with Terminal("replay", "c.jsonl") as replayed:
        assert replayed.exit_code() == 0
        assert r"\x1b]52" in replayed.text
    assert b"\x1b]52" not in terminal.raw + replayed.raw


def test_a_traceback_needs_relay_debug(server, monkeypatch):
    monkeypatch.setenv("RELAY_DEBUG", "1")
    with start_relay("run", "nothing") as process:
        assert "Traceback" in process.communicate()[1]


def test_a_long_reply_is_shown_once_and_whole(server):
    text = "".join(f"- item {n}\n" for n in range(600)) + "\n```\n" + "code\n\n" * 5 + "```\nend"
    deltas = [{"choices": [{"delta": {"content": line}}]} for line in text.splitlines(True)]
    server.script(Events([*deltas, {"choices": [{"finish_reason": "stop"}]}, "[DONE]"]))
    with Terminal("run", "ask", "hi", rows=700) as terminal:
        assert terminal.exit_code() == 0
        assert terminal.text.count("• item") == 600
        assert terminal.text.count("code") == 5


def test_markdown_loses_no_star_and_no_cell(server):
    server.script(Reply(f"2*3*4 and 2**3**4 are *not* equal\n\n| a |\n|---|\n| {'q' * 200} |"))
    with Terminal("run", "ask", "hi") as terminal:
        assert terminal.exit_code() == 0
        assert "2*3*4 and 2**3**4 are not equal" in terminal.text
        assert terminal.text.count("q") == 200 + 1


def test_likely_slips_are_pointed_out(server):
    Path("r.yaml").write_text("prompt: Say {input}")
    assert "two braces" in relay("run", "r.yaml").stderr
    assert "-f r.yaml" in relay("run", "summarise", "r.yaml", exits=2).stderr
