"""`relay serve` passes under --strict in each format, and mends what its back end gets wrong."""

import pytest

from tests.conformance import flaws
from tests.conformance.examining import FORMATS, defects, examine, verdicts
from tests.conformance.model import Model
from tests.conformance.weak import weak_model
from tests.support.serving import TOKEN, serving


async def through_relay(upstream, form, behind="openai-compatible", **settings):
    with serving("-m", f"{behind}:m", "--base-url", upstream.url) as served:
        return await examine(served, form=form, headers={"x-api-key": TOKEN}, **settings)


@pytest.mark.parametrize("form", FORMATS)
async def test_before_a_sound_server(upstream, form):
    upstream.script(Model())
    report = await through_relay(upstream, form)
    assert report["passed"], report["findings"]
    assert [finding["title"] for finding in report["findings"]] == ["Any model name is served"]
    assert verdicts(report)["wire-format"] == "pass"


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMATS)))
async def test_before_a_weak_model(upstream, seed, form):
    upstream.script(weak_model(seed))
    report = await through_relay(upstream, form, "anthropic", accepts=[])
    assert report["passed"], report["findings"]


@pytest.mark.parametrize(
    "name",
    [
        "a streamed call arrives as text",
        "arguments are off their schema",
        "the schema is not enforced",
        "stop sequences are ignored",
    ],
)
async def test_what_relay_works_around_does_not_reach_its_clients(upstream, name):
    upstream.script(flaws.REPORTED[name][0])
    assert defects(await through_relay(upstream, "chat")) == {}
