"""The summary of a recorded or replayed program, printed once it has ended."""

from relaycli.cli.error_messages import HOW_TO_RECORD
from relaycli.cli.render import output
from relaycli.core.exit_codes import FAILURES_FOUND, REPLAY_MISS
from relaycli.core.plumbing.text import counted
from relaycli.recorder.tape import Tape

_NO_REQUEST = (
    "relay got no request. The command's client must follow HTTPS_PROXY, or take its address from "
    "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL."
)


def report(tape: Tape, guard_warning: str | None = None) -> int:
    """Print the faults, the misses and the summary. Return the exit code that they call for."""
    for fault in tape.faults:
        output.error(fault)
    _print_misses(tape)
    if warning := tape.stand_in_warning:
        output.warn(warning)
    if not (tape.outcomes or tape.misses or tape.faults):
        output.warn(_NO_REQUEST)
    counts = {
        "replayed": tape.outcomes["replayed"],
        "recorded": tape.outcomes["recorded"],
        "unused": 0 if tape.misses else len(tape.unused),
        "replayed more often than recorded": tape.reused,
    }
    if any(counts.values()):
        output.note(f"{tape.path}: {', '.join(f'{n:,} {what}' for what, n in counts.items() if n)}")
    if tape.connections.untouched:
        output.warn(f"Reached, and not recorded: {', '.join(tape.connections.untouched)}")
    for warning in tape.connections.warnings():
        output.warn(warning)
    if guard_warning and tape.is_replay:
        output.warn(guard_warning)
    if tape.misses or tape.skipped_step:
        return REPLAY_MISS
    return FAILURES_FOUND if tape.faults else 0


def _print_misses(tape: Tape) -> None:
    requests = []
    for miss in tape.misses:
        if miss in tape.connections.refusals:  # Recording again would not cure it.
            output.error(miss)
        else:
            requests.append(miss)
    if requests:
        others = len(requests) - 1
        more = f"\n{counted(others, 'later request')} missed too." if others else ""
        output.error(f"{requests[0]}{more}\n{HOW_TO_RECORD}")
    elif tape.skipped_step and not tape.misses:
        output.error(tape.skipped_step)
