"""Users' programs as child processes, for what only a whole process shows: signals, forks and exits."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from textwrap import dedent

_PRELUDE = """
import os, signal, sys, threading, time
import trio, logbroker
from logbroker import blocking
from logbroker.client import background

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def say_once_waiting(word):
    'Says the word once the main thread waits for the loop, in a wait other than the one that it is in now.'
    def waiting_frame():
        frame = sys._current_frames()[threading.main_thread().ident]
        return frame if frame.f_code.co_name == "_wait" else None
    def watch(earlier):
        while waiting_frame() in (None, earlier):
            time.sleep(0.002)
        say(word)
    threading.Thread(target=watch, args=[waiting_frame()], daemon=True).start()
"""


class Program:
    def __init__(self, child):
        self._child = child

    def hear(self):
        """Its next line."""
        line = self._child.stdout.readline()
        assert line, self._child.stderr.read().decode()
        return line.decode().strip()

    def go_on(self):
        """Ends its `input()`."""
        self._child.stdin.write(b"\n")

    def ctrl_c_at(self, line):
        assert self.hear() == line
        self._child.send_signal(signal.SIGINT)

    def finish(self):
        """Its exit status, the rest of its lines, and its stderr."""
        lines, errors = self._child.communicate(timeout=60)
        return self._child.returncode, lines.decode().splitlines(), errors.decode()


@contextmanager
def program(source, prefix=(), **names):
    """Runs `source`, in which `names` are defined."""
    text = _PRELUDE + "".join(f"{name} = {value!r}\n" for name, value in names.items()) + dedent(source)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*prefix, sys.executable, "-c", text], bufsize=0, **pipes) as child:
        try:
            yield Program(child)
        finally:
            child.kill()


def output_of(source, prefix=(), **names):
    """The lines of a program that must succeed and leave stderr empty."""
    with program(source, prefix, **names) as running:
        status, lines, errors = running.finish()
    assert (status, errors) == (0, "")
    return lines
