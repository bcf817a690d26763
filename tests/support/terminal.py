"""Running a program in a pseudo-terminal, and reading the screen as a person would see it."""

import os

import pexpect
import pyte

from tests.support.command import RELAY, wait_until


class Terminal:
    def __init__(self, *args, program=RELAY, rows=80, columns=120):
        self._screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self._screen)
        self.raw = b""
        self._child = pexpect.spawn(
            program[0],
            [*program[1:], *map(str, args)],
            dimensions=(rows, columns),
            env={**os.environ, "TERM": "xterm-256color"},
        )
        self._child.delaybeforesend = None
        # Programs ask where the cursor is.
        self._screen.write_process_input = self._child.send

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._child.close(force=True)

    @property
    def text(self):
        self._read()
        return "\n".join(line.rstrip() for line in self._screen.display).rstrip()

    @property
    def cells(self):
        """The lines of `text`, each as its characters with their colours."""
        count, columns = len(self.text.splitlines()), range(self._screen.columns)
        return [[self._screen.buffer[y][x] for x in columns] for y in range(count)]

    def wait_for(self, text, times=1):
        self._wait(lambda: self.text.count(text) >= times)

    def press(self, keys):
        self._child.send(keys)

    def say(self, line):
        """Wait for the chat's empty prompt, and send a line."""

        def is_prompting():
            self._read()
            at = self._screen.cursor
            return self._screen.display[at.y].rstrip() == ">" and not self._child.getecho()

        self._wait(is_prompting)
        self.press(line)
        self._wait(lambda: not is_prompting())
        self.press("\r")

    def exit_code(self):
        self._wait(lambda: not self._read())
        return self._child.wait()

    def _wait(self, condition):
        try:
            wait_until(condition)
        except AssertionError:
            raise AssertionError(f"gave up waiting; the screen shows:\n{self.text}") from None

    def _read(self):
        """Take in what has come. False once the program has ended."""
        try:
            while True:
                data = self._child.read_nonblocking(65536, 0.01)
                self.raw += data
                self._stream.feed(data)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
