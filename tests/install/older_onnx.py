"""A pytest plugin for `make test-floors`: skips a test whose model irfront refuses as too new."""

import pytest

import irfront
from irfront.onnx.versions import NEWER_ONNX


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except irfront.Error as error:
        if NEWER_ONNX in str(error):
            pytest.skip(str(error))
        raise
