"""Each way to convolve, on shapes that are large enough to choose it."""

import numpy as np
import pytest

from irfront.ops.windows import correlation
from tests.support import assert_same, node_model, normal, run, run_ort


def random_window(rng, rank, most_stride):
    kernel = rng.integers(1, 6, rank)
    attributes = {
        "strides": rng.integers(1, most_stride + 1, rank).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "pads": [int(rng.integers(0, taps + 1)) for taps in [*kernel, *kernel]],
    }
    return kernel, attributes


def count_calls(monkeypatch, name):
    calls, function = [], getattr(correlation, name)
    monkeypatch.setattr(correlation, name, lambda *a: calls.append(a) or function(*a))
    return calls


def check(x, w, **attributes):
    proto, feeds = node_model("Conv", x, w, **attributes)
    assert_same(run(proto, feeds), run_ort(proto, feeds), atol=1e-5, of_largest=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("tile", [2**19, 5000])
def test_depthwise_by_bands(tile, monkeypatch):
    monkeypatch.setattr(correlation, "_BAND_TILE_ELEMENTS", tile)
    monkeypatch.setattr(correlation, "_FEW_ELEMENTS", 0)
    rng, calls = np.random.default_rng(tile), count_calls(monkeypatch, "correlate_by_bands")
    for _ in range(150):
        kernel, attributes = random_window(rng, 2, 2)
        x = normal(2, 7, rng.integers(9, 40), rng.integers(18, 40))
        check(x, normal(7, 1, *kernel, seed=1), group=7, **attributes)
    assert len(calls) > 50


@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_value_that_is_not_finite_stays_in_its_windows(special):
    x = normal(1, 8, 24, 24)
    x[0, 5, 7, 23] = special
    (y,) = run(*node_model("Conv", x, normal(8, 1, 3, 3), group=8, pads=[1] * 4))
    reached = np.zeros(x.shape, bool)
    reached[0, 5, 6:9, 22:] = True
    assert np.array_equal(~np.isfinite(y), reached)


@pytest.mark.parametrize("sizes", [(700,), (30, 40)])
def test_few_filters_by_the_adjoint(sizes, monkeypatch):
    rng, calls = np.random.default_rng(0), count_calls(monkeypatch, "_correlate_by_adjoint")
    for group in [1, 2] * 20:
        kernel, attributes = random_window(rng, len(sizes), 1)
        check(normal(2, 12, *sizes), normal(4, 12 // group, *kernel), group=group, **attributes)
    assert len(calls) > 20
