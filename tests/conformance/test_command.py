import itertools
import json
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pexpect
import pyte
import pytest
import yaml
from markdown_it import MarkdownIt

from tests.conformance import flaws
from tests.conformance.model import Model, echo, without
from tests.support.command import RELAY, json_lines, relay, wait_until
from tests.support.upstream import Drip, Failure, Hang, Reply, Upstream

NASTY = "\x1b]0;x\x07\x00\uffff\ud800<b>|]]>&amp;[a](b)`c`*d*\\"


def check(upstream, *args, **how):
    return relay("conformance", "openai:m", "--base-url", upstream.url, *args, **how)


def profiles(**named):
    Path("p.yaml").write_text(yaml.safe_dump({"profiles": named}))
    return ["--profiles", "p.yaml"]


def served(server, **more):
    return {"provider": "openai", "model": "m", "base_url": server.url, **more}


def reports(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def verdicts(report):
    return {probe["name"]: probe["verdict"] for probe in report["probes"]}


def steady(text):
    text = re.sub(r"127.0.0.1:\d+", "HOST", text)
    return re.sub(r"(?m)^mean latency.*", "mean latency", text)


def test_an_honest_server_passes_all_within_the_calls_announced(upstream):
    upstream.script(Model())
    done = check(upstream, "--json", "--long-prompt", 500)
    [report] = reports(done)
    assert report["runtimeId"] == "openai:m"
    assert report["passed"] is True
    assert report["costUsd"] is None
    assert list(verdicts(report).values()) == ["pass"] * 29
    assert all(set(check) == {"name", "passed", "detail"} for check in report["checks"])
    announced = int(re.search(r"at most (\d+) calls", done.stderr)[1])
    assert report["calls"] == len(upstream.requests) <= announced


def test_a_server_that_echoes_and_ignores_tools_and_limits(upstream):
    upstream.script(echo)
    [report] = reports(check(upstream, "--json", exits=1))
    failed = {name for name, verdict in verdicts(report).items() if verdict == "fail"}
    assert failed >= {"text", "token-limit", "forced-tool", "named-tool", "auto-tool"}
    assert not report["passed"]


def test_a_composite_gets_a_column_for_each_candidate_once(upstream, snapshot):
    upstream.script(Model())
    with Upstream(Model(before=without("max_tokens"))) as loose:
        options = profiles(
            good=served(upstream, costs={"input_per_1m": 100, "output_per_1m": 100}),
            loose=served(loose),
            both={"kind": "composite", "candidates": ["good", "loose", "openai:keyless"]},
        )
        done = relay("conformance", "both", "good", "--only", "text,token-limit", *options, exits=1)
    assert steady(done.stdout) == snapshot
    assert len(upstream.requests) == 3


def test_quick_is_one_call(upstream, snapshot):
    done = check(upstream, "--quick")
    assert steady(done.stdout) == snapshot
    assert "at most 1 call." in done.stderr
    assert [(r.prompt, r.body["max_tokens"]) for r in upstream.requests] == [
        ("relay-conformance", 1)
    ]


def test_what_relay_copes_with_fails_only_under_strict(upstream, snapshot):
    upstream.script(flaws.REPORTED["calls have no index"][0])
    only = ["--only", "text,auto-tool,parallel-calls"]
    done = check(upstream, *only, "--junit", "lax.xml")
    assert steady(done.stdout) == snapshot
    check(upstream, *only, "--strict", "--junit", "strict.xml", exits=1)
    failures = [ElementTree.parse(f"{n}.xml").getroot().get("failures") for n in ("lax", "strict")]
    assert failures == ["0", "2"]


def test_the_report_gives_a_command_to_repeat_and_ends_with_a_profile_to_paste(upstream):
    upstream.script(flaws.REPORTED["no usage in a stream"][0])
    report = check(upstream, "--only", "usage,unstreamed-tool", exits=1).stdout
    again = shlex.split(re.search(r"Repeat +relay (.*)", report)[1])
    assert "Usage is missing" in relay(*again, exits=1).stdout
    Path("p.yaml").write_text(report[report.index("# To paste") :])
    relay("conformance", "openai-m", "--profiles", "p.yaml", "--only", "usage", "--strict")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_curl_sends_the_same_request_and_shows_no_secret(upstream, provider):
    upstream.script(Model(before=without("tool_choice")))
    secrets = {"MY_KEY": "first-secret-123", "TEAM": "second-secret-123"}
    inline = {"X_AUTH": "third-secret-123", "SIG": "fourth-secret-123"}
    headers = {"x-team": {"env": "TEAM"}, "x-auth": inline["X_AUTH"], "x-route": "it's $HOME"}
    profile = served(upstream, provider=provider, api_key_env="MY_KEY", headers=headers)
    profile["base_url"] = f"{upstream.origin}?v=1&sig={inline['SIG']}"
    options = [*profiles(it=profile), "--only", "named-tool", "--record", "kept.jsonl"]
    done = relay("conformance", "it", *options, "--json", env=secrets, exits=1)
    written = done.stdout + done.stderr + Path("kept.jsonl").read_text()
    assert "-secret-" not in written
    command = reports(done)[0]["probes"][0]["reproduce"]
    subprocess.run(["sh", "-c", command], env=os.environ | secrets | inline, check=True)
    first, again = upstream.requests[1], upstream.requests[-1]
    assert (again.path, again.body) == (first.path, first.body)
    for name in ("authorization", "x-api-key", "anthropic-version", *headers):
        assert again.headers.get(name) == first.headers.get(name)


def test_a_recording_keeps_every_exchange_unrepaired(upstream):
    upstream.script(flaws.refusing('"system"', "System role not supported"))
    check(upstream, "--only", "system-prompt,unstreamed-tool", "--record", "kept.jsonl")
    records = json_lines(Path("kept.jsonl").read_text())
    assert [each["request"]["json"] for each in records] == [r.body for r in upstream.requests]
    assert [each["response"]["status"] for each in records] == [200, 400, 200, 200]
    transcript = relay("replay", "kept.jsonl").stdout
    assert "System role not supported" in transcript
    assert "track_parcel" in transcript


def test_a_reply_that_ignores_its_limit_and_never_ends_is_given_up(upstream):
    chunk = {"choices": [{"index": 0, "delta": {"content": "and so on "}}]}
    upstream.script(Model(), Drip(itertools.repeat(f"data: {json.dumps(chunk)}\n\n"), pace=0.001))
    [report] = reports(check(upstream, "--only", "token-limit", "--json", exits=1))
    assert "characters came under max_tokens of 16" in report["probes"][0]["evidence"]


def test_repeat_gives_pass_rates_and_one_failure_decides(upstream):
    upstream.script(Model(), Model(), Reply("No."), Model())
    done = check(upstream, "--only", "forced-tool", "--repeat", 3, exits=1)
    assert re.search(r"forced-tool +fail 2/3", done.stdout)
    assert len({request.prompt for request in upstream.requests}) > 2


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_failed_first_call_is_the_last(upstream, status):
    upstream.script(Failure(status))
    [report] = reports(check(upstream, "--json", "--repeat", 2, exits=1))
    assert report["checks"][-1]["name"] == "invoke"
    assert report["probes"] == []
    assert len(upstream.requests) == 1


def test_a_rate_limit_half_way_keeps_what_was_found_and_blames_no_probe(upstream):
    upstream.script(Model(), Model(), Failure(429))
    [report] = reports(check(upstream, "--json", exits=1))
    assert report["checks"][-1]["name"] == "invoke"
    assert verdicts(report) == {"text": "pass"}
    assert len(upstream.requests) == 3


def test_a_refusal_of_the_one_token_limit_does_not_stop_the_probes(upstream):
    upstream.script(Failure(400, "max_output_tokens must be at least 16"), Model())
    [report] = reports(check(upstream, "--json", "--only", "text", exits=1))
    assert verdicts(report) == {"text": "pass"}


def test_what_is_missing_is_named_with_its_cure(closed_url):
    options = profiles(
        cli={"provider": "codex", "model": "m", "executable": "./absent"},
        down={"provider": "ollama", "model": "m", "base_url": closed_url},
    )
    done = relay("conformance", "cli", "down", "anthropic:m", "--json", *options, exits=1)
    cures = ["Install it", "server is running", "ANTHROPIC_API_KEY"]
    for report, cure in zip(reports(done), cures, strict=True):
        last = report["checks"][-1]
        assert last["name"] == "invoke"
        assert last["passed"] is False
        assert report["probes"] == []
        assert cure in last["detail"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--only", "stream"], "Did you mean 'streaming'?"),
        (["--quick", "--only", "text"], "--quick runs no probe"),
        (["--json", "--markdown"], "only one of"),
        (["--repeat", "0"], "--repeat"),
        (["--junit", "absent/report.xml"], "Cannot write absent/report.xml"),
        (["--record", "."], "Cannot write"),
        (["nosuch:m"], "no provider or profile 'nosuch'"),
    ],
)
def test_wrong_usage_costs_nothing(upstream, args, message):
    assert message in check(upstream, *args, exits=2).stderr
    assert not upstream.requests


def test_a_found_profiles_file_needs_trust(upstream):
    Path("relay.yaml").write_text(yaml.safe_dump({"profiles": {"p": served(upstream)}}))
    assert "relay trust" in relay("conformance", "p", exits=2).stderr
    assert not upstream.requests


def test_a_models_text_stays_text(upstream):
    upstream.script(Reply(NASTY))
    done = check(upstream, "--only", "text,non-ascii", "--markdown", "--junit", "j.xml", exits=1)
    spelled = "\\x1b]0;x\\x07\\x00\uffff\ufffd<b>|]]>&amp;[a](b)`c`*d*\\"
    cells = [t.children for t in MarkdownIt().enable("table").parse(done.stdout) if t.children]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert any(spelled in cell[0].content for cell in cells)
    root = ElementTree.parse("j.xml").getroot()
    assert [root.get(total) for total in ("tests", "failures", "skipped")] == ["9", "1", "1"]
    assert spelled.replace("\uffff", "\ufffd") in root.find(".//failure").get("message")
    table = check(upstream, "--only", "text", exits=1)
    assert spelled in table.stdout
    assert "\x1b" not in done.stdout + done.stderr + table.stdout + table.stderr


def test_an_echoed_key_is_shown_nowhere(upstream):
    key = "sk-test-0123456789"
    upstream.script(Reply(key), Reply(key), Reply(key), Failure(500, key))
    options = ["--api-key-env", "MY_KEY", "--only", "text,usage", "--junit", "j.xml"]
    done = check(upstream, *options, env={"MY_KEY": key}, exits=1)
    assert done.stdout.count("[redacted]") == 2
    assert key not in done.stdout + done.stderr + Path("j.xml").read_text()


def test_long_names_fit_80_columns(upstream):
    names = [f"openai:{letter * 40}" for letter in "ab"]
    arguments = ["conformance", *names, "--base-url", upstream.url, "--only", "text"]
    child = pexpect.spawn(RELAY[0], [*RELAY[1:], *arguments], dimensions=(40, 80), timeout=120)
    screen = pyte.Screen(80, 40)
    pyte.ByteStream(screen).feed(child.read())
    child.close()
    rows = [row.split() for row in screen.display]
    assert ["[2]", names[1]] in rows
    assert ["text", "fail", "fail"] in rows


def test_ctrl_c(upstream):
    upstream.script(Reply("."), Hang())
    child = subprocess.Popen(
        [*RELAY, "conformance", "openai:m", "--base-url", upstream.url], stderr=subprocess.PIPE
    )
    wait_until(lambda: len(upstream.requests) == 2)
    child.send_signal(signal.SIGINT)
    assert b"Traceback" not in child.communicate(timeout=60)[1]
    assert child.returncode == 130
