"""Runs a backend in a child process, so that a crash or a hang is a finding like any other."""

import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from irfront import ir
from irfront.errors import Error, printable
from irfront.onnx.exporter.exporter import Export
from irfront.verification.backend.adapter import Backend, BackendFailure, Executable, guarded

_STARTUP_SECONDS = 300
_GRAPHS_HELD = 2
"""The child keeps two compiled graphs, since a model and its layers are run alternately."""


class IsolatedBackend:
    """`onnxruntime`, `package.module:function` or an `onnx.backend` module, by name.

    Each compilation and each run may take `timeout` seconds. Call `close` when done.
    """

    def __init__(self, name: str, timeout: float) -> None:
        self._name, self._timeout = name, timeout
        self._process: BaseProcess | None = None
        self._loaded: deque[ir.Graph] = deque(maxlen=_GRAPHS_HELD)
        self.source_files: list[str] = self._start()
        """The files of the modules that loading the backend imported."""

    def __call__(self, graph: ir.Graph) -> Executable:
        """Compile `graph`."""
        self._ask(graph)
        self._loaded.append(graph)
        return partial(self._run, graph)

    def close(self) -> None:
        """End the child process, and remove its temporary files."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._scratch.cleanup()
        self._process = None
        self._loaded.clear()

    def _run(self, graph: ir.Graph, feeds: Mapping[str, Any]) -> Any:
        if graph not in self._loaded:
            self(graph)
        return self._ask((self._loaded.index(graph), dict(feeds)))

    def _start(self) -> Any:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        # A killed child cannot remove its temporary files, which may hold the user's weights.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        arguments = self._name, other_end, self._scratch.name
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        other_end.close()
        try:
            return self._answer(_STARTUP_SECONDS)
        except BackendFailure as failure:
            self.close()
            raise Error(f"cannot load {printable(self._name)}: {failure.description}") from None

    def _ask(self, request: ir.Graph | tuple[int, dict[str, Any]]) -> Any:
        if self._process is None:
            self._start()
        self._pipe.send(request)
        return self._answer(self._timeout)

    def _answer(self, timeout: float) -> Any:
        process: Any = self._process
        try:
            if not self._pipe.poll(timeout):
                self.close()
                raise BackendFailure("hang", f"the backend took more than {timeout:g} s")
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            process.join(timeout)
            self.close()
            code = process.exitcode
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise BackendFailure("crash", f"the backend crashed: {cause}") from None
        if isinstance(answer, BackendFailure):
            raise answer
        return answer


def onnxruntime_backend(graph: ir.Graph) -> Executable:
    """ONNX Runtime on the CPU, with its default optimizations."""
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Export(graph, None).save(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return partial(session.run, None)


def _serve(name: str, pipe: Connection, scratch: str) -> None:
    tempfile.tempdir = scratch
    os.environ.update(TMPDIR=scratch, TEMP=scratch, TMP=scratch)
    try:
        backend = _load(name)
    except Exception as error:  # The user's module may raise anything.
        pipe.send(BackendFailure("load", f"{type(error).__name__}: {error}"))
        return
    executables: deque[Executable] = deque(maxlen=_GRAPHS_HELD)
    modules = list(sys.modules.values())
    answer: Any = [file for each in modules if (file := getattr(each, "__file__", None))]
    while True:
        try:
            pipe.send(answer)
            request = pipe.recv()
        except (EOFError, ConnectionError):
            return
        try:
            if isinstance(request, ir.Graph):
                executables.append(backend(request))
                answer = None
            else:
                position, feeds = request
                answer = executables[position](feeds)
        except BackendFailure as failure:
            answer = failure


def _load(name: str) -> Backend:
    if name == "onnxruntime":
        importlib.import_module(name)
        return guarded(onnxruntime_backend)
    sys.path.insert(0, "")  # As under `python -m`, a module may lie in the current folder.
    return guarded(pkgutil.resolve_name(name))
