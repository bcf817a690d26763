import anyio
import pytest

from relaycli.core.plumbing.process import OutputLimitError, run_process
from tests.support.command import is_running, wait_until

pytestmark = pytest.mark.anyio


async def sh(script, **settings):
    with anyio.fail_after(60):
        return await run_process(["sh", "-c", script], **settings)


async def test_input_output_and_exit_code():
    done = await sh(r"cat; printf 'caf\351' >&2; exit 3", stdin="é".encode() * 500_000)
    assert done.stdout == "é" * 500_000
    assert done.stderr == "caf\ufffd"
    assert done.exit_code == 3


async def test_a_child_need_not_read_its_input():
    assert (await sh("echo done", stdin=b"x" * 5_000_000)).stdout == "done\n"


async def test_no_input_is_an_empty_one():
    assert (await sh("cat; echo end")).stdout == "end\n"


async def test_a_missing_program():
    with pytest.raises(FileNotFoundError):
        await run_process(["no-such-program"])


async def test_endless_output_is_refused():
    with pytest.raises(OutputLimitError):
        await sh("yes", max_output_bytes=100_000)


async def test_what_a_finished_child_leaves_running_is_ended():
    done = await sh("sleep 600 & echo $!")
    wait_until(lambda: not is_running(int(done.stdout)))


async def test_a_callback_that_raises_stops_the_child():
    def stop(chunk):
        raise LookupError(int(chunk))

    with pytest.raises(LookupError) as caught:
        await sh("echo $$; sleep 600", on_stdout=stop)
    assert not is_running(caught.value.args[0])


async def test_cancelling_ends_a_family_that_ignores_sigterm():
    pids = []

    def cancel(chunk):
        pids.extend(map(int, chunk.split()))
        scope.cancel()

    with anyio.CancelScope() as scope:
        await sh("trap '' TERM; sleep 600 & echo $$ $!; wait", on_stdout=cancel)
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))
