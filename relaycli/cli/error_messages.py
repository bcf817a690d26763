"""Error messages, reworded to name the command's flags."""

from relaycli.core.advice import Advice, Wording, worded
from relaycli.core.errors import (
    MissingVariablesError,
    ModelInvocationError,
    RelayError,
    ReplayMissError,
)

HOW_TO_RECORD = "Use --cassette in place of --replay to record what is missing."

# Any other option's flag is its name with dashes.
_FLAGS = {
    "files": "-f",
    "map": "--map VARIABLE=COLUMN",
    "model": "-m",
    "options": "--option",
    "output": "-o",
    "profiles_file": "--profiles",
    "vars": "--var",
}

_OWN_SENTENCES = {
    Advice.RECORD_MISSING: "",  # `explain` says it once, and not for each row of a batch.
    Advice.ALLOW_TOOLS: "Pass --yes",
    Advice.STOPPED_BY_BUDGET: "Stopped by --max-cost",
    Advice.RECORD_HOST: "--record-host",
    Advice.ALLOW_HOST: "--allow-host",
    Advice.GIVE_INPUT: "Give TEXT, -f FILE or a pipe.",
    Advice.GIVE_SCHEMA: "needs --schema, as in --schema 'name, age: int'",
    Advice.SEND_WORD: "To send that word to a model: relay run ask",
    Advice.NAME_MODEL: "pass -m",
}


def _as_flag(name: str, value: str) -> str:
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value in ("", "True"):
        return flag
    return flag + " " + value.strip('"')


WORDING: Wording = {advice: advice.spelled(_as_flag) for advice in Advice} | _OWN_SENTENCES


def explain(error: Exception) -> str:
    """Return an error's message for the command line, with any advice on what to do next."""
    if isinstance(error, RelayError):
        return worded(error.message, WORDING).rstrip() + _next_step(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'Cannot write the output'}: {error.strerror or error}"
    return f"Unexpected {type(error).__name__}: {error}\nRELAY_DEBUG=1 shows where it came from."


def _next_step(error: RelayError) -> str:
    if isinstance(error, ReplayMissError):
        return f"\n{HOW_TO_RECORD}"
    if isinstance(error, MissingVariablesError):
        return f": {' '.join(f'--var {name}=…' for name in error.names)}"
    if isinstance(error, ModelInvocationError):
        if error.status in (401, 403):
            return "\nCheck the key or login. A base URL gets a key only by --api-key-env."
        if error.unreachable and error.retryable:
            return "\nCheck that the server is running; `relay doctor` shows what answers."
    return ""
