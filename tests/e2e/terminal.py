"""`synod run` on a pseudo-terminal."""

import os
import select
import subprocess
import termios
import time

import pytest


class Chat:
    """The program on a terminal of its own. With -v it shows each prompt."""

    def __init__(self, command, **env):
        self.terminal, other_end = os.openpty()
        termios.tcsetwinsize(other_end, (40, 200))
        self.process = subprocess.Popen(
            list(map(str, command)),
            preexec_fn=lambda: os.login_tty(other_end),
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull, **env},
        )
        os.close(other_end)
        self.unread = b""

    def type(self, keys):
        os.write(self.terminal, keys.encode())

    def until(self, text):
        """What appears up to the end of `text`."""
        wanted = text.replace("\n", "\r\n").encode()
        deadline = time.monotonic() + 60
        while wanted not in self.unread:
            wait = max(0, deadline - time.monotonic())
            assert select.select([self.terminal], [], [], wait)[0], self.unread
            try:
                self.unread += os.read(self.terminal, 65536)
            except OSError:
                pytest.fail(f"the program ended: {self.unread}")
        before, found, self.unread = self.unread.partition(wanted)
        return (before + found).decode().replace("\r\n", "\n")

    def until_ready(self):
        shown = self.until("\x1b[?2004h") + self.until("> ")
        # The editor shows its prompt just before it takes over the keyboard.
        while termios.tcgetattr(self.terminal)[3] & termios.ICANON and self.process.poll() is None:
            time.sleep(0.005)
        return shown

    def say(self, keys):
        self.type(keys + "\r")
        return self.until_ready()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)
