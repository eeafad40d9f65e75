"""Requirements in words."""

import pytest
from attrs import evolve

import irfront
from irfront import Dim, Requirement
from irfront.display.aliases import Aliases
from irfront.display.summary import in_words
from tests.display.support import pyramid
from tests.support import model

A, B = Dim("a"), Dim("b")


@pytest.mark.parametrize(
    ("requirements", "expected"),
    [
        ([(1, "<=", A), (A, "<=", 2**27)], []),
        ([(5, "<=", A), (B, "<=", 512)], ["a: at least 5", "b: at most 512"]),
        ([(5, "<=", A), (A, "<=", 9)], ["a: from 5 to 9"]),
        ([(A % 6, "==", 0), (A % 4, "==", 0)], ["a: multiples of 12 work"]),
        ([(A % 8, "==", 0), (20, "<=", A)], ["a: multiples of 8 work, if at least 20"]),
        ([((A * B) % 16, "==", 0)], ["a and b: multiples of 4 work"]),
        ([(1, "<=", A + B)], []),
        ([(A % 2, "==", 1)], ["a % 2 == 1"]),
        ([(A, "<=", B)], ["a <= b"]),
        ([(A, "broadcasts with", B)], ["a broadcasts with b"]),
        # These hold at every size that is sampled, but not at all.
        ([(A // 1000, "==", 0)], ["a // 1000 == 0"]),
        ([(A % 64, "==", 0), (A, "<=", 50)], ["a: at most 50", "a % 64 == 0"]),
    ],
)
def test_phrases(requirements, expected):
    graph = irfront.load(model("(float[a, b] x) => (y) { y = Relu(x) }"))
    graph = evolve(graph, requirements=tuple(Requirement(*each) for each in requirements))
    assert in_words(graph, Aliases(graph)) == expected


def test_a_feature_pyramid_takes_multiples_of_its_stride():
    graph = pyramid()
    assert in_words(graph, Aliases(graph)) == ["H and W: multiples of 32 work"]
    for height in range(32, 200, 32):
        sizes = dict(zip(graph.symbols, (1, height, 64), strict=True))
        assert all(requirement.holds(sizes) for requirement in graph.requirements)
