import numpy as np
import pytest

from tests.ops.ml.checks import floats, refuses, texts
from tests.support import check_node, ints

WORDS = texts("Straße", "\u0130\u039f\u03a3", "ǅᾳ", "", "THE", "the", "É")


def check(op_type, *inputs, **options):
    return check_node(op_type, *inputs, lowers=False, **options)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (texts(["a"], ["é"]), texts("", "b ", "c\0")),
        (np.array("a", object), np.array("b", object)),
        (texts(), texts("a")),
    ],
)
def test_concat(x, y):
    check("StringConcat", x, y, fed=2)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("locale", ["C.utf8", "C"])
@pytest.mark.parametrize("stop", [{}, {"is_case_sensitive": 0}, {"is_case_sensitive": 1}])
def test_normalizer(action, locale, stop):
    attributes = {"case_change_action": action, "locale": locale}
    attributes |= stop and stop | {"stopwords": ["the", "é"]}
    for x in (WORDS, WORDS[None], texts("the")):
        check("StringNormalizer", x, **attributes)


def test_normalizer_without_stop_words_keeps_the_shape():
    graph = check("StringNormalizer", texts(), expected=[texts()])
    assert graph.outputs[0].shape == graph.inputs[0].shape


def test_normalizer_in_turkish():
    turkish = {"locale": "tr_TR.UTF-8", "case_change_action": "LOWER"}
    check("StringNormalizer", texts("I\u0130"), expected=[texts("\u0131i")], **turkish)


@pytest.mark.parametrize("delimiter", [None, "", " ", "b ", "é"])
@pytest.mark.parametrize("maxsplit", [None, -1, 0, 1])
def test_split(delimiter, maxsplit):
    for x in (texts([" a b  c ", ""], ["  ", "éaéb b "]), np.array("a b", object), texts()):
        check("StringSplit", x, outputs=2, delimiter=delimiter, maxsplit=maxsplit)


def test_split_at_any_whitespace():
    expected = [texts(["a", "b", "c"]), ints(3)]
    check("StringSplit", texts("a\tb\n c"), outputs=2, expected=expected)


def test_a_constant_splits_to_a_known_shape():
    graph = check("StringSplit", texts("a b", "c"), fed=0, outputs=2)
    assert graph.outputs[0].shape == (2, 2)


def vectorizer(**changes):
    return {
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 0,
        "pool_int64s": [0, 2, 0, 1, 2, 2, 0, 1, 2, 1, 1, 0],
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [3, 0, 7, 1, 4, 2],
        "weights": [0.5, 2.0, 3.0, 5.0, 7.0, 11.0],
    } | changes


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest"), [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("skips", [0, 2, 50])
def test_vectorizer(mode, shortest, longest, skips):
    x = np.random.default_rng(0).integers(3, size=(4, 12))
    attributes = vectorizer(
        mode=mode, min_gram_length=shortest, max_gram_length=longest, max_skip_count=skips
    )
    check("TfIdfVectorizer", x, **attributes)
    attributes["pool_strings"] = list(map(str, attributes.pop("pool_int64s")))
    check("TfIdfVectorizer", x[0].astype(str).astype(object), **attributes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_that_share_a_column(mode):
    check("TfIdfVectorizer", ints(0, 0, 2), **vectorizer(mode=mode, ngram_indexes=[0] * 6))


def test_vectorizer_on_little():
    check("TfIdfVectorizer", np.zeros((2, 0), np.int32), **vectorizer())
    check("TfIdfVectorizer", np.int64(2), expected=[floats(1, *[0] * 7)], **vectorizer())


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("whole 2-grams", {"ngram_counts": [0, 1, 6]}),
        ("twice", {"pool_int64s": [0] * 12}),
        ("ngram_indexes must have 6", {"ngram_indexes": [0]}),
        ("none of them negative", {"ngram_indexes": [-1] * 6}),
        ("min_gram_length", {"min_gram_length": 0}),
        ("max_skip_count", {"max_skip_count": -1}),
    ],
)
def test_broken_vectorizers(message, change):
    refuses(message, "TfIdfVectorizer", ints(1), domain="", opset=20, **vectorizer(**change))


def test_normalizer_takes_one_row():
    refuses("a single row", "StringNormalizer", texts(["a"], ["b"]), domain="", opset=20)
