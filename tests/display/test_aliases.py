"""Short names for symbols."""

import pytest

import irfront
from irfront.display.aliases import Aliases
from irfront.display.wording import shorten
from tests.display.support import Picture, pyramid
from tests.support import CNN, model


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (["batch", 3, "height", "width"], "batch, 3, height, width"),
        (["unk__10", 3, "unk__11", "unk__12"], "N, 3, H, W"),
        (["W", 3, "H", "dynamic.2"], "W, 3, H, W_1"),
        (["number_of_pictures_in_batch", 3, 8, 8], "NOPI, 3, 8, 8"),
    ],
)
def test_only_long_or_generated_names_get_an_alias(sizes, expected):
    graph = irfront.load(CNN, shapes={"pixels": sizes})
    assert Aliases(graph).type(graph.inputs[0].type) == f"f32[{expected}]"


def test_the_legend_explains_what_was_used():
    text = "(float[n] v) => (a, b) { [x] a = NonZero(v) [u] b = Unique(v) }"
    graph = irfront.load(model(text))
    aliases = Aliases(graph)
    assert aliases.type(graph["a"].type) == "i64[1, n1]"
    assert aliases.legend() == [("n1", 'the count of NonZero "x" (nonzero)')]
    aliases.type(graph["b"].type)
    assert aliases.legend()[1] == ("n2", 'the length of Unique "u" (unique)')


def test_edges_keep_their_numbers():
    picture = Picture(irfront.draw(pyramid()))
    assert ["f32[N, 192, (H + 31) // 32, (W + 31) // 32]"] in picture.edges
    assert picture.texts.count("H: p2o.DynamicDimension.1") == 1


@pytest.mark.parametrize("limit", range(5, 40))
def test_no_number_is_cut(limit):
    numbers = ["192", "1024", "-0.125", "65536", "1e-05", "384", "7777"]
    kept = shorten(" ".join(numbers), limit).replace("...", " ").split()
    assert set(kept) <= set(numbers)
