"""What `run` and `chat` share in setting up a turn, and in judging it."""

from relaycli.core.digest import invocation_digest
from relaycli.engine.options import SessionOptions
from relaycli.engine.results import Shortfall
from relaycli.engine.runner import Runner
from relaycli.engine.turn import Turn
from relaycli.plumbing.jsontext import JsonObject

_ADVICE = {
    "cut": "Raise the cap with --max-output-tokens, or take such text with --allow-partial.",
    "step-limit": "Allow more with --max-steps.",
}


def shortfall_advice(shortfall: Shortfall) -> str:
    return f"{shortfall.message}. {_ADVICE.get(shortfall.kind, '')}".rstrip()


def withheld_notice(turn: Turn, options: SessionOptions) -> str:
    if not options.tools:
        return ""
    offered = turn.offered_tools()
    withheld = [tool for tool in turn.all_tools() if tool.name not in offered]
    listed = ", ".join(f"{tool.name} ({', '.join(tool.current_keywords())})" for tool in withheld)
    return listed and f"Withheld until one of their keywords comes up: {listed}"


def preview(runner: Runner, options: SessionOptions, prompt: str) -> JsonObject:
    """The first request of a turn, and who would get it."""
    request = Turn(runner, options, [prompt]).first_request().to_json()
    candidates = runner.candidates(options.profile).values()
    return {
        "target": options.profile,
        "models": [f"{profile.provider}:{profile.model}" for profile in candidates],
        "requestDigest": invocation_digest(request),
        "request": request,
    }
