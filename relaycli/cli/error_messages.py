"""Error messages, reworded to name the command's flags."""

from relaycli.core.advice import Advice, Wording, worded
from relaycli.core.errors import (
    MissingVariablesError,
    ModelInvocationError,
    RelayError,
    ReplayMissError,
)

HOW_TO_RECORD = "Use --cassette in place of --replay to record what is missing."

WORDING: Wording = {
    Advice.ANY_MODEL: "--any-model takes it all the same.",
    Advice.RECORD_MISSING: "",  # `explain` says it once, and not for each row of a batch.
    Advice.RERUN_TOOLS: "pass --rerun-tools to run it again",
    Advice.ALLOW_TOOLS: "Pass --yes",
    Advice.RESUME_RECORDING: "with --cassette in place of --record",
    Advice.WITHOUT_FRESH: "without --fresh",
    Advice.ONE_CASSETTE: "Give only one of --record, --replay and --cassette",
    Advice.FRESH_WITH_CASSETTE: "--fresh is for runs with no cassette option; use --record",
    Advice.NEEDS_PRICE: "--max-cost needs a price",
    Advice.STOPPED_BY_BUDGET: "Stopped by --max-cost",
    Advice.RECORD_PAYS_AGAIN: "--record pays for again. Use --cassette to resume.",
    Advice.ONLY_FAILED_NEEDS_OUTPUT: "--only-failed needs -o, the file of the earlier run",
    Advice.EXPLODE_NEEDS_TABLE: "--explode needs a table as -o",
    Advice.AGREEMENT: "--agreement",
    Advice.PROVIDER_BATCH: "--provider-batch",
    Advice.RECORD_HOST: "--record-host",
    Advice.ALLOW_HOST: "--allow-host",
    Advice.SPLIT: "With --split auto, a long input is sent in parts.",
    Advice.ALLOW_PARTIAL: "--allow-partial",
    Advice.PICK_SHEET: "Pick another with --sheet.",
    Advice.SHEET: "--sheet",
    Advice.FILL_VARIABLE: (
        "Rename a column, name it with --map VARIABLE=COLUMN,"
        " or give all rows one value with --var."
    ),
    Advice.CACHE_ELSEWHERE: "Set XDG_CACHE_HOME to a writable folder, or use --cassette.",
    Advice.WAIT_LONGER: "A longer --wait would sit it out.",
    Advice.NAME_ENCODING: "Name its encoding, as in --encoding latin-1, cp1252 or utf-16",
    Advice.AS_TEXT: "--as-text",
    Advice.ONE_FILE: "give it with -f",
    Advice.GIVE_INPUT: "Give TEXT, -f FILE or a pipe.",
    Advice.GIVE_SCHEMA: "needs --schema FILE or --schema JSON",
    Advice.INLINE_SCHEMA: "--schema",
    Advice.GIVE_BASE_URL: "needs --base-url",
    Advice.BASE_URL: "--base-url",
    Advice.API_KEY_ENV: "--api-key-env",
    Advice.PROVIDER_OPTIONS: "--option",
    Advice.ONE_MODEL: "--base-url and --api-key-env take one model",
    Advice.NAME_KEY_VARIABLE: "Set its variable, or name another with --api-key-env.",
    Advice.PASS_PROFILES_FILE: "Pass it with --profiles",
    Advice.SEND_WORD: "To send that word to a model: relay run ask",
    Advice.NAME_MODEL: "pass -m",
    Advice.PICK_MODEL: "Pick a better one with -m",
    Advice.FREE_PORT: "--port 0 picks a free port.",
}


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
