"""An event loop whose clock jumps to the next timer, so that hours of waiting take no time."""

import asyncio
import selectors

import anyio


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.now += timeout + 1e-9 * bool(timeout)
        return super().select(0)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def run_on_virtual_clock(main):
    return anyio.run(main, backend_options={"loop_factory": _VirtualLoop})
