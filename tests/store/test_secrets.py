"""No file that relay stores holds a secret, and keeping it out changes no answer."""

import json
import random
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from relaycli.store.masks.calls import masked_output, restored_output
from relaycli.store.masks.masker import Masks
from relaycli.store.masks.sealing import with_secrets_sealed, with_secrets_unsealed
from relaycli.store.masks.secret_shapes import SHAPES, find_secrets, without_secrets
from tests.support.command import DATA, json_lines, relay
from tests.support.planted import Secret, every_secret, files_that_hold
from tests.support.terminal import Terminal
from tests.support.upstream import Raw, Reply

PROGRAM = """
import json, os, sys, urllib.request
def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    return urllib.request.urlopen(request).read().decode()
text = sys.stdin.read()
body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
events = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).split("data: ")[1:-1]
print("".join(json.loads(each)["choices"][0]["delta"].get("content", "") for each in events))
"""  # noqa: E501
SURROUNDINGS = ("{}", "key={}", "({})", '"{}"', "密钥{}。", "\t{}\r", "\x1b[1m{}\x1b[0m")
SHAPELESS = "gateway-7f3k-9q2m-x8w1"


def text_with(secrets, chance):
    return "\n".join(chance.choice(SURROUNDINGS).format(secret.text) for secret in secrets)


def test_each_shape_has_an_example():
    texts = [secret.text for secret in every_secret(random.Random(0))]
    for _, pattern in SHAPES:
        assert any(re.search(pattern, text, re.ASCII) for text in texts), pattern


@pytest.mark.parametrize(
    "text",
    [
        "from hub import hf_hub_download_with_retries",
        "a risk-based-approach-to-the-whole-portfolio-2026",
        "postgres://user:password@localhost/db and redis://:${REDIS_PASSWORD}@cache",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE",
        "http://localhost:8080/@scope/package",
        "The file starts with -----BEGIN PRIVATE KEY----- and then has the key.",
        "npm_config_cache_directory_location",
        "the bearer compensation/entitlements, the Bearer Responsibilities/Duties",
        "https://shop.example:8443?mail=bob@x.org https://shop.example:8443#bob@x.org",
        "https://shop.example:8443,bob@x.org https://shop.example?to=mailto:bob@x.org",
        "hf_ModelCardData_from_repository and pypi-Publishing-Workflow-20260101",
        "Version: Basic installation. Authorization: Basic authentication",
        "ASIAPACIFICREGIONALSALES",
        "It runs from -----BEGIN PRIVATE KEY----- to -----END PRIVATE KEY-----.",
    ],
)
def test_ordinary_text_is_no_secret(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("start", ["sk-", "eyJ", "://a", "-----BEGIN PRIVATE KEY-----", "earer "])
def test_a_text_of_false_starts_is_searched_to_its_end(start):
    text = f"{start * 20_000} ghp_{'A1b2' * 9}"
    assert max(found.end for found in find_secrets(text)) == len(text)


@pytest.mark.parametrize("seed", range(2))
def test_no_command_stores_a_secret(seed, server, configure, monkeypatch):
    chance = random.Random(seed)
    asked, returned, answered, in_paths = (every_secret(chance) for _ in range(4))
    asked.append(Secret(SHAPELESS, SHAPELESS))
    prompt, answer = text_with(asked, chance), text_with(answered, chance)
    token = chance.choice(in_paths[:20]).text

    Path("given").mkdir()
    Path("given/result.txt").write_text(text_with(returned, chance))
    Path("given/rows.jsonl").write_text(json.dumps({"input": prompt}) + "\n")
    Path("given/prompt.txt").write_text(prompt)
    Path(recipe := f"given/{token}.yaml").write_text('prompt: "{{ input }}"')
    Path("given/program.yaml").write_text(json.dumps({"command": [sys.executable, "-c", PROGRAM]}))
    Path("given/checked.yaml").write_text('prompt: "{{ input }}"\nchecks: [{name: x, that: "0"}]')
    show = {"description": "Show.", "command": ["cat", "given/result.txt"], "approval": "auto"}
    configure(profile={"api_key_env": "GATEWAY"}, tools={"show": show})
    monkeypatch.setenv("GATEWAY", SHAPELESS)
    monkeypatch.setenv("ITS_TOKEN", SHAPELESS)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("RELAY_HISTORY", "text")

    def reply(request):
        if request.tool_names and request.body["messages"][-1]["role"] == "user":
            return Reply(calls=[("show", {"note": answer})])
        return Reply(f"{asked[0].text} {answer}", reasoning=answer)

    server.script(reply)
    each, tool = ("--each", "given/rows.jsonl"), ("--tool", "show")
    program = ("--", sys.executable, "-c", PROGRAM)
    kept = [
        (("run", recipe, *tool, "--cassette", "run.jsonl"), prompt),
        (("run", "ask", *each, *tool), ""),
        (("run", "ask", *each, "--cassette", "rows.jsonl"), ""),
        (("run", "ask", "--split", "400"), prompt),
        (("run", "given/program.yaml", *each), ""),
        (("exec", "--cassette", "program.jsonl", *program), prompt),
    ]
    for command, stdin in kept:
        first, calls = relay(*command, stdin=stdin).stdout, len(server.requests)
        again = relay(*command, stdin=stdin).stdout
        assert len(server.requests) == calls, command
        for output in (first, again):
            assert all(secret.core in output for secret in [asked[0], *answered]), command
    relay("eval", "given/checked.yaml", *each, "--html", "eval.html", "--junit", "eval.xml")
    relay("chat", *tool, "--session", "s", stdin="/file given/prompt.txt\nhi\n/save chat.jsonl\n")
    relay("chat", "--session", "s", stdin="and again\n")
    assert all(each.core in json.dumps(server.requests[-1].body) for each in asked + returned)
    relay("replay", "run.jsonl", "program.jsonl", "--html", "calls.html")
    relay("replay", "rows.jsonl", "--against", "main", "--record", "new.jsonl", exits=None)
    relay("cassette", "merge", "run.jsonl", "chat.jsonl", "-o", "all.jsonl")

    shutil.rmtree("given")
    assert files_that_hold([*asked, *returned, *answered, *in_paths], ".", Path.home()) == []

    # On another machine there is no key at all, and the recordings still replay.
    shutil.rmtree(Path.home() / ".local")
    monkeypatch.delenv("GATEWAY")
    monkeypatch.delenv("ITS_TOKEN")
    for command in (
        ("run", "ask", *tool, "--replay", "run.jsonl"),
        ("exec", "--replay", "program.jsonl", *program),
    ):
        done = relay(*command, stdin=prompt)
        assert asked[0].text in done.stdout
        assert "stand-ins" in done.stderr


def test_an_answer_that_another_user_sealed_is_asked_again(server):
    secret = every_secret(random.Random(1))[0].text
    server.script(Reply(f"Use {secret}"))
    relay("run", "ask", "hi", "--cassette", "calls.jsonl")
    shutil.rmtree(Path.home() / ".local/share/relay/keys")
    assert relay("run", "ask", "hi", "--cassette", "calls.jsonl").stdout == f"Use {secret}\n"
    assert len(server.requests) == 2


def test_a_sealed_secret_of_version_1_still_opens():
    stored = DATA / "stored/sealed-v1"
    shutil.copytree(stored / "keys", Path.home() / ".local/share/relay/keys")
    done = relay("run", "ask", "hi", "-m", "ollama:m", "--replay", stored / "calls.jsonl")
    assert done.stdout == "Use postgres://shop:made-up-1234@db.example\n"


def test_a_changed_word_is_not_taken_for_a_key(server, monkeypatch):
    monkeypatch.setenv("ITS_TOKEN", SHAPELESS)
    relay("run", "ask", f"Send {SHAPELESS} today", "--record", "calls.jsonl")
    monkeypatch.delenv("ITS_TOKEN")
    relay("run", "ask", f"Send {SHAPELESS} today", "--replay", "calls.jsonl")
    relay("run", "ask", f"Send {SHAPELESS} tomorrow", "--replay", "calls.jsonl", exits=6)
    relay("run", "ask", "Send nothing at all today", "--replay", "calls.jsonl", exits=6)


@pytest.mark.parametrize("key", [SHAPELESS, "ghp_" + "Zq81" * 9])
def test_a_word_in_a_keys_place_is_another_question(server, key):
    relay("run", "ask", f"Is {key} a secret?", "--record", "calls.jsonl", env={"ITS_TOKEN": key})
    relay("run", "ask", f"Is {key} a secret?", "--replay", "calls.jsonl")
    relay("run", "ask", "Is strawberry a secret?", "--replay", "calls.jsonl", exits=6)


@pytest.mark.parametrize(
    "field", [{"SecretAccessKey": "wJ4lr/K7MD" * 4}, {"Authorization": "Basic c2hvcDptYWRlLXVw"}]
)
def test_a_secret_is_found_by_its_name_in_parsed_json(field):
    [value] = field.values()
    for hide, show in [
        (partial(masked_output, Masks()), partial(restored_output, Masks())),
        (partial(with_secrets_sealed, keys=()), with_secrets_unsealed),
    ]:
        assert value[-12:] not in json.dumps(hide(field))
        assert show(hide(field)) == field


@pytest.mark.parametrize("quote", [f"<key:{'ab' * 20}>", "<key-1>"])
@pytest.mark.parametrize("store", [(), ("--cassette", "calls.jsonl")])
def test_a_reply_that_quotes_a_stored_secret_is_reused_as_it_came(server, quote, store):
    server.script(Reply(f"It reads {quote}"))
    for _ in range(2):
        done = relay("run", "ask", "--each", "-", *store, stdin=f"ghp_{'Zq81' * 9}\n")
        assert json_lines(done.stdout)[0]["outputText"] == f"It reads {quote}"
    assert len(server.requests) == 1


@pytest.mark.parametrize("store", [(), ("--cassette", "calls.jsonl")])
def test_a_sealing_key_that_cannot_be_kept_is_reported(server, store):
    secret = every_secret(random.Random(3))[0]
    server.script(Reply(f"Use {secret.text}"))
    folder = Path.home() / ".local/share/relay"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "keys").write_text("no folder")
    done = relay("run", "ask", "--each", "-", *store, stdin="one\ntwo\n")
    assert secret.text in done.stdout
    assert done.stderr.count("cannot keep the key") == 1
    assert files_that_hold([secret], ".", Path.home()) == []


def test_a_variable_that_holds_a_formats_word_spoils_no_record(server, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "messages")
    monkeypatch.setenv("ROLE_KEY", "assistant")
    relay("chat", "--record", "calls.jsonl", stdin="one\ntwo\n")
    assert "assistant  TWO" in relay("replay", "calls.jsonl").stdout


def test_what_was_typed_is_sealed_and_goes_with_its_chat(server):
    secret = every_secret(random.Random(2))[0]
    server.script(Reply("Noted."))
    with Terminal("chat", "--session", "first") as terminal:
        terminal.say(f"harbour {secret.text}")
        terminal.wait_for("Noted.")
    assert files_that_hold([secret], Path.home()) == []
    with Terminal("chat", "--session", "second") as terminal:
        terminal.wait_for(">")
        terminal.press("\x1b[A")
        terminal.wait_for(f"harbour {secret.text}")
    relay("sessions", "rm", "first")
    assert (
        files_that_hold([Secret("harbour", "harbour")], Path.home() / ".local/share/relay/chats")
        == []
    )


def test_a_token_in_a_path_is_not_stored_and_ids_stay_apart(provider):
    code = f"""
import sys, urllib.request
for step in sys.argv[1:]:
    print(urllib.request.urlopen(f"{provider.origin}/v3/{{step}}/latest-report-2026").read().decode())
"""
    provider.script(lambda request: Raw({"self": request.path, "number": len(provider.requests)}))
    steps = [
        "9aa3d95b3bc440fa88ea12eaa4456161",
        "QmXkRtwPzLvNbGhYeDsAcUfJ",
        "bot12345678:AA" + "x7Y" * 11,
    ]

    def run(mode, *steps):
        host = provider.origin.removeprefix("http://")
        command = ("--", sys.executable, "-c", code, *steps)
        return json_lines(
            relay("exec", mode, "calls.jsonl", "--record-host", host, *command).stdout
        )

    live = run("--record", *steps)
    assert files_that_hold([Secret(step, step) for step in steps], ".") == []
    assert "latest-report-2026" in Path("calls.jsonl").read_text()
    assert run("--replay", *reversed(steps)) == live[::-1]


@pytest.mark.parametrize("selection", [["--search", ""], ["--search", " "], ["--since", ""], [""]])
def test_an_empty_selection_deletes_nothing_from_the_log(server, selection):
    relay("run", "ask", "hello")
    assert "is empty" in relay("log", "--clear", *selection, exits=2).stderr
    assert len(json_lines(relay("log", "--json").stdout)) == 1


def test_a_secret_is_found_wherever_it_stands_in_a_long_text():
    secret = "github_pat_" + "aB3xQ9zK7m" * 3
    for length in range(7980, 8010):
        assert without_secrets(f"{' ' * length}{secret}").strip() == "[redacted]"
