"""RegexFullMatch against RE2 itself, as ONNX Runtime holds it."""

import itertools
import random

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

import irfront
from tests.support import check_node, node_model, run, run_ort

LETTERS = "abAk1 \n_-]{é"
ODD_ONES = "\u212a\u017fsSiI\u0130\u0131ßẞ\u03c3ςΣÉ\u0663\v\xa0\0😀:[\\"
STRINGS = np.array(
    [
        *("".join(chars) for n in range(3) for chars in itertools.product(LETTERS, repeat=n)),
        *ODD_ONES,
        *("aaa", "aaaa", "abab", "a\nb", "a b", "a{,2}", "a{01}", "a.*"),
    ],
    object,
)
PATTERNS = r"""
    \d \w+ \s \S\W \D . (?s). a$\n? (?m)a$\n^b a\z \Aa \B a\b.* é\b [[:alpha:]]+ [[:^space:]]
    [[:punct:]] []a]+ [^]a] [a-] [\d-a]+ [[a] a{,2} a{01} a{2,3} a{3,} (ab){2} a{0} (a*)*b (a|b*)+?
    \Qa.*\E \Qab\E+ \Qa.* \x61\x{e9} \141\0? \v \pL \p{Lu}+ \PL \p{^Nd} \P{^N} \p{Any} [\pN\s]
    (?i)k (?i)s (?i)i (?i)ß (?i)ς (?i)[^k] (?i)\W (?i)\p{Lu} (?i)[[:^lower:]] a(?i)a|k (?i:a)a
    (?i)a(?-i)a ((?i)a)a (?U)a+ (?P<x>a)b (?<x>a)b a|| () ^* (^a|b)+ \_\- [😀-😎] (a{1,2}){2}
    \p{Greek} \P{Latin}+ \C \C\C
""".split()
TOKENS = r"""
    a a b A . \w \W \s \d \n [ab] [^a] [ ] - ( ( ) ) (?: (?i) (?m) (?s) (?i: | | * * + ? {2} {1,2}
    {0,} { } ^ $ \b \B \z \ \Q \E é
""".split()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(pattern):
    check_node("RegexFullMatch", STRINGS, pattern=pattern, lowers=False)


@pytest.mark.slow
def test_random_patterns_match_alike_or_are_refused_alike():
    rng, matched = random.Random(0), 0
    for _ in range(600):
        pattern = "".join(rng.choices(TOKENS, k=rng.randint(1, 6)))
        proto, feeds = node_model("RegexFullMatch", STRINGS, pattern=pattern)
        try:
            (expected,) = run_ort(proto, feeds)
        except (Fail, RuntimeException):
            with pytest.raises(irfront.ModelError, match="cannot be read"):
                irfront.load(proto)
            continue
        assert run(proto, feeds)[0].tolist() == expected.tolist(), pattern
        matched += expected.any()
    assert matched > 100


@pytest.mark.parametrize("x", [np.array("aa", object), STRINGS[:0], np.tile(STRINGS, (7, 1))])
def test_shapes(x):
    check_node("RegexFullMatch", x, pattern="a+", lowers=False)


def test_nested_loops_do_not_backtrack():
    x = np.array(["a" * 2000, "a" * 2000 + "b"], object)
    check_node("RegexFullMatch", x, pattern="((((a|aa)+)*)+)*b", lowers=False)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a)\1", "escape"),
        (r"a\Z", "escape"),
        ("(?=a)a", "invalid"),
        ("(?<!a)b", "invalid"),
        ("(?x)a", "invalid"),
        ("a*+", "repetition"),
        ("[[:nope:]]", "character class"),
        ("[b-a]", "range"),
        ("a{2,1}", "repetition size"),
        ("(a{100}){100}", "repetition size"),
        (r"\x{110000}", "escape"),
    ],
)
def test_refusals(pattern, message):
    with pytest.raises(irfront.ModelError, match=f"cannot be read: .*{message}"):
        irfront.load(node_model("RegexFullMatch", STRINGS, pattern=pattern)[0])
