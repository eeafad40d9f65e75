import numpy as np
import pytest

import irfront
from irfront import Dim
from tests.support import assert_same, check_node, ints, model, node_model, normal, run

i64 = np.int64


@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 0), (2, 0, 0), (1, 1, 0), (2, 1, 0), (1, 0, 1)]
)
@pytest.mark.parametrize(("length", "fed"), [(None, 1), (i64(3), 1), (np.int32(8), 3)])
def test_dft(parts, inverse, onesided, length, fed):
    options = {"inverse": inverse, "onesided": onesided, "fed": fed, "atol": 2e-5}
    check_node("DFT", normal(2, 5, 3, parts), length, i64(-3), **options)


@pytest.mark.parametrize("length", [None, i64(9)])
def test_one_sided_inverse(length):
    check_node("DFT", normal(2, 5, 2), length, inverse=1, onesided=1, atol=1e-5)


@pytest.mark.parametrize("length", [1, 4, 7, 12])
def test_one_sided_inverse_recovers_a_signal_from_its_own_bins(length):
    signal = np.cos(2 * np.pi * np.arange(length) / length) if length > 1 else np.ones(1)
    bins = np.fft.fft(signal)
    spectrum = np.stack([bins.real, bins.imag], axis=-1)[:4]
    options = {"inverse": 1, "onesided": 1, "rtol": 0, "atol": 1e-13}
    check_node("DFT", spectrum, i64(length), expected=[signal[:, None]], **options)


def test_dft_of_nothing_in_half_precision():
    for shape in ((0, 4), (3, 0)):
        x = np.zeros((*shape, 1), np.float16)
        check_node("DFT", x, expected=[np.zeros((*shape, 2), np.float16)])
    check_node("DFT", x, i64(2), expected=[np.zeros((3, 2, 2), np.float16)])


@pytest.mark.parametrize("shape", [(2, 21), (2, 21, 1)])
@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize("fed", [1, 4])
def test_stft(shape, onesided, fed):
    options = {"onesided": onesided, "fed": fed, "atol": 2e-5}
    check_node("STFT", normal(*shape), i64(4), normal(7), **options)
    check_node("STFT", normal(*shape), i64(5), None, i64(8), **options)


@pytest.mark.parametrize(("onesided", "bins"), [(0, 6), (1, 4)])
def test_stft_of_a_complex_signal(onesided, bins):
    x, window = normal(1, 9, 2), normal(6)
    z = x[0, :, 0] + 1j * x[0, :, 1]
    spectra = np.fft.fft([z[:6] * window, z[3:] * window])[None, :, :bins]
    expected = np.stack([spectra.real, spectra.imag], axis=-1).astype(np.float32)
    check_node("STFT", x, i64(3), window, expected=[expected], onesided=onesided, atol=1e-5)


def test_sizes_are_exact():
    text = """(float[b, n, 1] x) => (float[] frames, float[] spectrum, float[] window) {
        frames = STFT(x, step, , length)
        spectrum = DFT<onesided = 1>(x)
        size = Shape<start = 1, end = 2>(x)
        window = HannWindow(size)
    }"""
    graph = irfront.load(model(text, step=i64(160), length=i64(400)))
    b, n = Dim("b"), Dim("n")
    shapes = [(b, (n - 400) // 160 + 1, 201, 2), (b, n // 2 + 1, 2), (n,)]
    assert [value.shape for value in graph.outputs] == shapes
    assert irfront.lower(graph, keep=irfront.CORE).requirements == graph.requirements


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
@pytest.mark.parametrize("size", [0, 1, 9])
def test_windows(op_type, periodic, size):
    check_node(op_type, np.int32(size), periodic=periodic, output_datatype=11)


def test_hamming_window_takes_its_coefficients():
    options = {"periodic": 0, "opset": 29}
    check_node("HammingWindow", i64(9), expected=[np.hamming(9).astype("f")], **options)
    options |= {"alpha": 0.75, "beta": 0.25}
    check_node("HammingWindow", i64(3), expected=[np.float32([0.5, 1, 0.5])], **options)


@pytest.mark.parametrize(
    ("mels", "length", "low", "high"), [(80, 400, 0, 8000), (9, 33, 300, 7000)]
)
def test_mel_weights(mels, length, low, high):
    inputs = i64(mels), i64(length), i64(16000), np.float32(low), np.float32(high)
    check_node("MelWeightMatrix", *inputs, fed=5)


@pytest.mark.parametrize("fed", [1, 5])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("DFT", (normal(2, 3),), {}, r"1 \(real\) or 2"),
        ("DFT", (normal(2, 2),), {"onesided": 1}, "needs real input"),
        ("DFT", (normal(2, 1),), {"onesided": 1, "inverse": 1}, "needs complex input"),
        ("DFT", (normal(2, 2), i64(0)), {}, "at least 1"),
        ("DFT", (normal(2, 2), i64(2**60)), {}, "past the limit"),
        ("DFT", (normal(2, 2, 2), None, i64(-1)), {}, "cannot be transformed"),
        ("STFT", (normal(1, 4, 1), i64(0), normal(2)), {}, "at least 1"),
        ("STFT", (normal(1, 4, 1), i64(1), None, i64(5)), {}, "no more than the signal"),
        ("STFT", (normal(1, 4, 1), i64(1), normal(2), i64(3)), {}, "must equal frame_length"),
        ("HannWindow", (i64(-1),), {}, "at least 0"),
        ("HannWindow", (i64(4),), {"output_datatype": 8}, "cannot be str"),
        (
            "MelWeightMatrix",
            (i64(2), i64(8), i64(9), np.float32(3), np.float32(1)),
            {},
            "must rise",
        ),
    ],
)
def test_errors(op_type, inputs, attributes, message, fed):
    with pytest.raises(irfront.Error, match=message):
        run(*node_model(op_type, *inputs, fed=fed, **attributes))


def test_the_peak_of_an_integer_window_is_1():
    proto, feeds = node_model("BlackmanWindow", np.int64(3), periodic=0, output_datatype=7)
    graph = irfront.load(proto)
    for each in (graph, irfront.lower(graph, keep=irfront.CORE)):
        assert_same(run(each, feeds), [ints(0, 1, 0)])
