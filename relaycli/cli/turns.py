"""What `run` and `chat` share in setting up a turn, and in judging it."""

from relaycli.cli.options import DEFAULT_MAX_STEPS
from relaycli.config.model import Config
from relaycli.config.targets import candidates_of
from relaycli.core.digest import invocation_digest
from relaycli.core.jsontext import JsonObject
from relaycli.layers.retry import RETRY_TRANSIENT
from relaycli.runner.options import SessionOptions
from relaycli.runner.results import Shortfall
from relaycli.runner.runner import Runner
from relaycli.runner.session import Turn

_ADVICE = {
    "cut": "Raise the cap with --max-output-tokens, or take such text with --allow-partial.",
    "step-limit": "Allow more with --max-steps.",
}


def session_options(target: str, config: Config, max_steps: int | None) -> SessionOptions:
    """The command line's defaults, which go further than the library's."""
    lead = next(iter(candidates_of(target, config.profiles).values()))
    return SessionOptions(
        profile=target,
        max_steps=max_steps or lead.max_steps or DEFAULT_MAX_STEPS,
        is_retryable=RETRY_TRANSIENT.is_retryable,
        backoff_ms=RETRY_TRANSIENT.backoff_ms,
    )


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
