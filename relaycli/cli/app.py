"""The entry point: it runs a command, and turns whatever goes wrong into an exit code."""

import gc
import os
import signal
import sys
from typing import NoReturn

from relaycli.cli.shortcuts import Ending, with_room_for_calls
from relaycli.core.system.streams import prepare_streams


def main() -> NoReturn:
    """Run the command line, and exit."""
    ending = Ending()
    # Imports create many objects and no garbage. Collecting at start and at exit would take a
    # fifth of a short run.
    gc.set_threshold(100_000)
    prepare_streams()
    code = _run(sys.argv[1:])
    gc.freeze()
    ending.exit(code)


@with_room_for_calls
def _run(arguments: list[str]) -> int:
    try:
        # Shell completion waits for this on every Tab, so it goes around the option parser.
        if arguments[:1] == ["--names"]:
            from relaycli.cli.names import print_names

            return print_names(arguments[1:])
        from relaycli.cli.dispatch import dispatch

        return dispatch(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        from relaycli.core.exit_codes import BROKEN_PIPE

        return BROKEN_PIPE
    except Exception as error:
        from relaycli.cli.error_messages import explain
        from relaycli.cli.render import output
        from relaycli.core.exit_codes import exit_code

        if os.environ.get("RELAY_DEBUG") == "1":
            import traceback

            traceback.print_exc()
        output.error(explain(error))
        return exit_code(error)
