"""onnx's conformance cases, loaded from the installed package."""

import re
import tomllib
import warnings
from functools import cache, cached_property
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from scipy import special

import irfront
from tests.support import assert_same, run_ort

# Training operators, draws that no other generator repeats, and graphs that are too imprecise.
UNPASSABLE = re.compile(
    r"test_(adagrad|adam|momentum|nesterov_momentum|bernoulli"
    r"|logsoftmax_small_log_probability_.*_expanded(_ver18)?$)"
)

GAPS = tomllib.loads(Path(__file__).with_name("conformance_gaps.toml").read_text())

# Its data divide by positions that lie beyond the input and its padding. ONNX Runtime does not, and
# neither does irfront (docs/reference/windows.md), so ONNX Runtime judges this case.
WRONG_DIVISOR = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# Its data come from a Softmax that rounds to float16 after every step, and lie two steps from the
# correctly rounded result in two elements. onnx.reference with an exact Softmax judges this case.
COARSE_SOFTMAX = "test_attention_4d_causal_fp16_expanded"
# Where the true result is 0, their data hold 1.9e-7 of rounding noise, more than their tolerance.
# The lowered DFT is too exact to repeat that, so a float64 transform judges it.
NOISY_DATA = {"test_dft_inverse", "test_dft_inverse_opset19"}


def inverse_dft(x, axis=1):
    y = np.fft.ifft(x[..., 0] + 1j * x[..., 1].astype(np.float64), axis=int(axis))
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


class Softmax(OpRun):
    def _run(self, x, axis=-1):
        return (special.softmax(x.astype(np.float64), axis).astype(x.dtype),)


class Case:
    def __init__(self, loaded):
        self.name = loaded.name
        self.short_name = loaded.name.removeprefix("test_")
        self.model = loaded.model
        self.tolerances = {"rtol": loaded.rtol, "atol": loaded.atol}
        ((inputs, outputs),) = loaded.data_sets
        names = [value.name for value in self.model.graph.input]
        self.feeds = dict(zip(names, map(_plain, inputs), strict=True))
        self.expected = [_plain(output) for output in outputs]
        if self.name == WRONG_DIVISOR:
            self.expected = run_ort(self.model, self.feeds)
        if self.name == COARSE_SOFTMAX:
            self.expected = ReferenceEvaluator(self.model, new_ops=[Softmax]).run(None, self.feeds)

    def symbolic_model(self):
        """The model with a symbol of its own for every size of every input, and no other shapes."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.model)
        for index, value in enumerate(proto.graph.input):
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                dim.dim_param = f"in{index}_{axis}"
        return proto

    @cached_property
    def graph(self):
        return irfront.load(self.model)

    @cached_property
    def symbolic_graph(self):
        return irfront.load(self.symbolic_model())

    def check(self, results):
        for result, expected in zip(results, self.expected, strict=True):
            # onnx's own runner allows two steps of bfloat16, whatever the case says.
            is_coarse = getattr(expected, "dtype", None) == ml_dtypes.bfloat16
            rtol = max(self.tolerances["rtol"], 2**-6 * is_coarse)
            assert_same(result, expected, rtol=rtol, atol=self.tolerances["atol"])

    def check_lowered(self, results):
        if self.name in NOISY_DATA:
            assert_same(results, [inverse_dft(*self.feeds.values())], **self.tolerances)
        else:
            self.check(results)


def _plain(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    if isinstance(item, list):
        return [_plain(element) for element in item]
    return None if item is None else np.asarray(item)


@cache
def all_cases():
    from onnx.backend.test.loader import load_model_tests

    np.random.seed(0)  # the cases draw their data as they load
    with warnings.catch_warnings(action="ignore"):
        return [Case(loaded) for loaded in load_model_tests(kind="node")]


def passable_cases():
    return [case for case in all_cases() if not UNPASSABLE.match(case.name)]


class Failures(dict):
    def __repr__(self):
        return "\n".join(f"{name}: {error!r:.300}" for name, error in self.items())


def failures(cases, check):
    """The cases on which `check` raises, by name, with their errors."""
    failed = Failures()
    for case in cases:
        try:
            check(case)
        except Exception as error:
            failed[case.name] = error
    return failed
