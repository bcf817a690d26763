"""Each probe, against an honest server, a broken one and a weak model."""

import json
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from relaycli.conformance.probes.catalog import PROBES
from relaycli.conformance.trial import Trial
from relaycli.conformance.witness import Witness, Witnessed
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer
from relaycli.models.backends.catalog import create_model_runtime_profile
from relaycli.models.layers.emulation import Emulation
from tests.conformance.model import Model, answer_to, echo, rewriting, without
from tests.support.upstream import Failure, Reply

BY_NAME = {probe.name: probe for probe in PROBES}


class Clock:
    """Real time, which a server can put forward in place of making the test wait."""

    skipped = 0

    def __call__(self):
        return time.perf_counter() + self.skipped


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def run(upstream, clock):
    async def run(name, model, provider="openai", layer=None):
        def build(model):
            url = upstream.origin if provider == "anthropic" else upstream.url
            runtime = create_model_runtime_profile(provider, model, base_url=url, api_key="")
            stack.push_async_callback(runtime.aclose)
            return Witnessed(layer(runtime) if layer else runtime, witness)

        upstream.script(model)
        upstream.requests.clear()
        probe, witness = BY_NAME[name], Witness(Redactor([]))
        async with AsyncExitStack() as stack:
            runtime = build("m")
            emulated = Emulation(runtime) if probe.emulated else None
            trial = Trial(
                runtime=runtime,
                emulated=emulated,
                with_model=build,
                witness=witness,
                speaks_http=True,
                now=clock,
                accepted_files=both_kinds,
            )
            finding, *_ = await probe.run(trial)
        assert len(upstream.requests) <= probe.most_calls
        return finding

    return run


def keeping(keep):
    return lambda body: {**body, "messages": [m for m in body["messages"] if keep(m, body)]}


def dropping(role):
    return keeping(lambda message, _: message["role"] != role)


def only_the_last_turn(body):
    return keeping(lambda m, _: m["role"] == "system" or m is body["messages"][-1])(body)


def shortened(cut):
    def shorten(body):
        return {**body, "messages": [{**m, "content": cut(m["content"])} for m in body["messages"]]}

    return shorten


def head_and_tail(text):
    return text if len(text) < 9000 else text[:4000] + text[-4000:]


def choice_becoming(old, new):
    return lambda body: {**body, "tool_choice": new} if old(body.get("tool_choice")) else body


def ignoring_free_tools(body):
    return body if "tool_choice" in body else without("tools")(body)


def flattening(reply):
    return replace(reply, calls=[(name, {**value, "items": "cups"}) for name, value in reply.calls])


def hiding_the_cut(value):
    return json.loads(json.dumps(value).replace('"length"', '"stop"'))


def no_counts(_):
    return None


def fixed_counts(_):
    return 9, 9


def weak(text):
    return f"I like trains, all {len(text)} of them."


def dropping_files(body):
    for message in body["messages"]:
        if isinstance(message["content"], list):
            message["content"] = message["content"][-1]["text"]
    return body


async def both_kinds():
    return "image", "pdf"


BROKEN = [
    ("text", echo, "echoed"),
    ("text", Reply("Hello."), "both got"),
    ("text", Reply(""), "no text"),
    ("text", Failure(500), "PROVIDER_UNAVAILABLE"),
    ("system-prompt", Model(before=dropping("system")), "was dropped"),
    ("system-prompt", Model(weak, before=dropping("system")), "was dropped"),
    ("system-prompt", Model(before=dropping("system"), counts=fixed_counts), "but not in"),
    ("earlier-turn", Model(before=only_the_last_turn), "was dropped"),
    ("non-ascii", Model(after=rewriting(lambda t: t.encode().decode("latin-1"))), "came back as"),
    ("non-ascii", Model(after=rewriting(lambda t: t.encode("ascii", "ignore").decode())), "as"),
    (
        "non-ascii",
        Model(before=shortened(lambda t: t.encode("latin-1", "replace").decode("latin-1"))),
        "?",
    ),
    ("token-limit", Model(before=without("max_tokens")), "201 tokens"),
    ("token-limit", Model(before=without("max_tokens"), counts=lambda _: (9, 9)), "characters"),
    ("token-limit", Model(wire=hiding_the_cut), "gave the reason stop"),
    ("forced-tool", Model(before=choice_becoming(lambda c: c == "required", "auto")), "Hello."),
    ("named-tool", Model(before=choice_becoming(bool, "required")), "demanded weigh_parcel"),
    ("auto-tool", Model(before=ignoring_free_tools), "added no token"),
    ("tool-result", Model(before=dropping("tool")), "was dropped"),
    ("nested-schema", Model(after=flattening), "$.items"),
    ("emulated-auto-tool", Model(before=without("tools")), "added no token"),
    ("emulated-tool-result", Model(before=dropping("tool")), "was dropped"),
    ("image", Model(before=dropping_files), "it was dropped"),
    ("pdf", Model(before=dropping_files), "it was dropped"),
    ("streaming", Model(before=without("stream")), "one piece"),
    ("usage", Model(counts=no_counts), "no usage"),
    ("usage", Model(counts=lambda _: (100, 7)), "as 0 more tokens"),
    ("usage", Model(counts=lambda counts: (counts[0], 0)), "0 tokens for"),
    ("unknown-model", Reply("Hello."), "under that name"),
    ("unknown-model", Failure(500), "PROVIDER_UNAVAILABLE"),
    ("long-prompt", Model(before=shortened(lambda text: text[-8000:])), "gave no error"),
    ("long-prompt", Model(before=shortened(head_and_tail), counts=fixed_counts), "but not among"),
]


@pytest.mark.parametrize("provider", ["openai", "openai-compatible", "anthropic"])
@pytest.mark.parametrize("name", sorted(BY_NAME.keys() - {"other-token-limit"}))
async def test_an_honest_server_passes(run, name, provider):
    finding = await run(name, Model(), provider)
    assert finding.verdict == "pass", finding


@pytest.mark.parametrize(("name", "model", "evidence"), BROKEN)
async def test_a_broken_server_fails(run, name, model, evidence):
    finding = await run(name, model)
    assert finding.verdict == "fail", finding
    assert evidence in finding.evidence


ASKING = ["text", "system-prompt", "earlier-turn", "non-ascii", "auto-tool", "tool-result"]


@pytest.mark.parametrize("name", [*ASKING, "token-limit", "streaming"])
async def test_a_weak_model_is_no_failure(run, name):
    finding = await run(name, Model(weak))
    assert finding.verdict == "inconclusive", finding


@pytest.mark.parametrize("server", [echo, Reply("Hello."), lambda r: Reply(json.dumps(r.body))])
async def test_an_echo_or_a_canned_reply_passes_nothing(run, server):
    for name in BY_NAME.keys() - {
        "streaming",
        "cancellation",
        "no-tool",
        "unstreamed",
        "wire-format",
    }:
        assert (await run(name, server)).verdict != "pass", name


@pytest.mark.parametrize("name", ["text", "system-prompt", "forced-tool", "nested-schema"])
async def test_reasoning_that_uses_up_the_limit_is_no_failure(run, name):
    assert (await run(name, Reply(reasoning="Hmm", stop="length"))).verdict == "inconclusive"


async def test_one_lucky_control_is_no_failure(run, upstream):
    def lucky_once(request):
        answer = answer_to if len(upstream.requests) == 2 else weak
        return Model(answer, counts=fixed_counts)(request)

    assert (await run("system-prompt", lucky_once)).verdict == "inconclusive"
    assert len(upstream.requests) == 4


async def test_a_server_of_one_model_may_answer_under_its_own_name(run):
    finding = await run("unknown-model", Model(before=lambda body: {**body, "model": "only"}))
    assert finding.verdict == "pass"
    assert '"only" answered' in finding.evidence


async def test_a_long_prompt_may_be_refused(run):
    finding = await run("long-prompt", Failure(400, "past the context"))
    assert finding.verdict == "pass"
    assert "past the context" in finding.evidence


async def test_a_stream_that_is_held_back(run, clock):
    def hold(reply):
        clock.skipped += 1000
        return replace(reply, pace=0)

    finding = await run("streaming", Model(after=hold))
    assert finding.verdict == "fail"
    assert "held back" in finding.evidence


def behaving(invoke):
    """A layer that gives the runtime a fault which no server could."""

    class Faulty(Layer):
        async def invoke(self, request, options=DEFAULT_OPTIONS):
            return await invoke(self.inner, request, options)

    return Faulty


async def test_a_stream_that_differs_from_the_result(run):
    async def invoke(inner, request, options):
        return (await inner.invoke(request, options)).replace(output_text="other")

    finding = await run("streaming", Model(), layer=behaving(invoke))
    assert finding.verdict == "fail"
    assert '"other"' in finding.evidence


async def test_a_call_that_ignores_cancellation(run):
    async def invoke(inner, request, options):
        return await inner.invoke(request, replace(options, cancel=None))

    finding = await run("cancellation", Model(), layer=behaving(invoke))
    assert finding.verdict == "fail"
    assert "still running" in finding.evidence


async def test_a_call_that_leaves_a_process(run):
    children = []

    async def invoke(inner, request, options):
        if options.cancel:
            sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
            children.append(subprocess.Popen(sleeper))
        return await inner.invoke(request, options)

    try:
        finding = await run("cancellation", Model(), layer=behaving(invoke))
    finally:
        children[0].kill()
        children[0].wait()
    assert finding.verdict == "fail"
    assert str(children[0].pid) in finding.evidence


async def test_a_server_that_writes_on_after_cancellation(run, upstream):
    async def invoke(inner, request, options):
        result = await inner.invoke(request, options)
        return result.replace(latency_ms=1e6) if len(upstream.requests) == 3 else result

    finding = await run("cancellation", Model(), layer=behaving(invoke))
    assert finding.verdict == "fail"
    assert "stayed busy" in finding.evidence


def declaring(**changes):
    class Declaring(behaving(lambda inner, *call: inner.invoke(*call))):
        def capabilities(self):
            return self.inner.capabilities().replace(**changes)

    return Declaring


@pytest.mark.parametrize(
    ("name", "declared"),
    [
        ("token-limit", {"output_token_limit_fidelity": "unavailable"}),
        ("forced-tool", {"structured_tools": False}),
        ("emulated-auto-tool", {"structured_tools": False}),
        ("streaming", {"streaming": False}),
        ("usage", {"usage": False}),
        ("cancellation", {"abort": False}),
    ],
)
async def test_what_is_disclaimed_is_unsupported_and_costs_nothing(run, upstream, name, declared):
    finding = await run(name, echo, layer=declaring(**declared))
    assert finding.verdict == "unsupported"
    assert upstream.requests == []


async def test_a_prompted_tool_promises_no_call(run):
    finding = await run("forced-tool", echo, layer=declaring(structured_tools_fidelity="prompted"))
    assert finding.verdict == "inconclusive"
