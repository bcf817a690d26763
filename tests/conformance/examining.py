"""Running a whole examination in this process, which is much quicker than the command."""

from relaycli.conformance.examination import ProbePlan, plan_examinations
from relaycli.conformance.probes.catalog import probes_named
from relaycli.core.events import Events
from relaycli.engine.runner import Runner

FORMATS = {
    "chat": {"provider": "openai-compatible"},
    "responses": {"provider": "openai-compatible", "api": "responses"},
    "messages": {"provider": "anthropic"},
}


class Silent:
    explain = str

    def status(self, *_):
        pass

    notice = finished = status


async def examine(server, *only, form="chat", **settings):
    """The report as JSON, under --strict."""
    profile = {"model": "m", "base_url": server.url, **FORMATS[form], **settings}
    plan = ProbePlan(only=probes_named(only), is_strict=True)
    async with Runner({"it": profile}) as runner:
        [examination] = plan_examinations(runner, ["it"], plan, Silent(), Events()).values()
        announced = examination.most_calls
        report = await examination.run()
    assert report.calls <= announced < 60
    return report.to_json()


def verdicts(report):
    return {probe["name"]: probe["verdict"] for probe in report["probes"]}


def defects(report):
    """The verdict of each finding that is more than a note, by its title."""
    return {f["title"]: f["verdict"] for f in report["findings"] if f["verdict"] != "pass"}
