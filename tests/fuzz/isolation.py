"""Calls a function in another process, which may crash, hang or run out of memory."""

import multiprocessing
import resource
from contextlib import suppress


class Died(Exception):
    """The process gave no answer."""


class Isolated:
    """`function` in a forked process with capped memory. It is started anew after it dies."""

    def __init__(self, function, *, seconds, memory):
        self._function = function
        self._seconds = seconds
        self._memory = memory
        self._process = None

    def __call__(self, *arguments):
        if self._process is None:
            self._start()
        self._pipe.send(arguments)
        try:
            if self._pipe.poll(self._seconds):
                return self._pipe.recv()
            cause = "it hangs"
        except EOFError:
            self._process.join()
            cause = f"it ends the process with code {self._process.exitcode}"
        self.stop()
        raise Died(cause)

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None

    def _start(self):
        context = multiprocessing.get_context("fork")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=self._serve, args=(far_end,))
        self._process.start()
        far_end.close()

    def _serve(self, pipe):
        self._pipe.close()
        resource.setrlimit(resource.RLIMIT_AS, (self._memory, self._memory))
        try:
            with suppress(EOFError):
                while True:
                    pipe.send(self._function(*pipe.recv()))
        finally:
            for child in multiprocessing.active_children():
                child.kill()
