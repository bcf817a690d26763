"""The meter charges each attempt once, at its profile's prices."""

import pytest

from relaycli import ModelInvocationOptions, ModelInvocationRequest, ModelInvocationResult
from relaycli.core.errors import UnstructuredReplyError
from relaycli.core.events import Charge, Sending
from relaycli.core.rates import Rates
from relaycli.core.runtime import CallContext
from relaycli.core.types import ModelUsage
from relaycli.models.layers.meter import Meter

REQUEST = ModelInvocationRequest(messages=[{"role": "user", "content": "hi"}])
# A dollar for an input token, two for an output token, and ten cents for a cached one.
RATES = Rates(input=[(0, 1e6)], output=[(0, 2e6)], cache_read=[(0, 1e5)])
USAGE = ModelUsage(input_tokens=30, output_tokens=5)
REPLY = ModelInvocationResult(provider="p", model="m", output_text="ok", usage=USAGE)


class Backend:
    id = "backend"

    def __init__(self, outcome=REPLY, abandoned=()):
        self.outcome, self.abandoned = outcome, abandoned

    async def invoke(self, request, options):
        for attempt in self.abandoned:
            options.on_abandoned(attempt)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def metered(inner, name="outer", **settings):
    return Meter(inner, profile=name, provider="p", model=name, rates=RATES, **settings)


def options_for(events):
    return ModelInvocationOptions(_context=CallContext(events.append, "triage"))


def charges(events):
    found = (event for event in events if isinstance(event, Charge))
    return [(charge.reply.usage.cost_usd, charge.is_abandoned) for charge in found]


async def test_a_stack_inside_another_is_charged_once():
    events = []
    stack = metered(metered(Backend(abandoned=[REPLY]), "inner"))
    await stack.invoke(REQUEST, options_for(events))
    assert charges(events) == [(40, True), (40, False)]
    assert sum(isinstance(event, Sending) for event in events) == 1
    assert {(event.model, event.recipe) for event in events} == {("p:outer", "triage")}


async def test_a_reply_that_has_no_value_is_charged():
    events = []
    stack = metered(Backend(UnstructuredReplyError("No value", REPLY)))
    with pytest.raises(UnstructuredReplyError) as raised:
        await stack.invoke(REQUEST, options_for(events))
    assert charges(events) == [(40, False)]
    assert raised.value.reply.usage.cost_usd == 40


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"replayed": True}, []),
        ({"batched": True}, [(20, False)]),
        ({"usage": USAGE.replace(cost_usd=3)}, [(3, False)]),
        ({"usage": USAGE.replace(cost_usd=0)}, [(0, False)]),
    ],
    ids=["replayed", "batched", "reported", "reported as free"],
)
async def test_the_charge_is_what_the_provider_bills(fields, expected):
    events = []
    await metered(Backend(REPLY.replace(**fields))).invoke(REQUEST, options_for(events))
    assert charges(events) == expected


@pytest.mark.parametrize(("settings", "usd"), [({}, 31), ({"input_excludes_cache": True}, 41)])
async def test_cached_tokens_are_priced_once(settings, usd):
    cached = REPLY.replace(usage=USAGE.replace(cache_read_tokens=10))
    reply = await metered(Backend(cached), **settings).invoke(REQUEST)
    assert reply.usage.cost_usd == pytest.approx(usd)
    assert reply.cache_saving_usd == pytest.approx(9)
