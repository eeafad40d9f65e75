"""Operators on text."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import re2
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, printable, quote
from irfront.ops.kernels.arrays import require_room
from irfront.ops.ml.bases import as_table, one_of, require_length, table_shape
from irfront.ops.type_rules.checks import broadcast_shapes, require_dtype

__all__ = ["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"]


@frozen
class StringConcat(ir.Op):
    """Each string of `x` followed by its counterpart in `y`, with broadcasting."""

    def infer(self, x: ir.Value, y: ir.Value) -> ir.TensorType:
        require_dtype(x, {ir.STRING})
        require_dtype(y, {ir.STRING})
        return ir.TensorType(ir.STRING, broadcast_shapes(x.shape, y.shape))

    def compute(self, x: ir.Array, y: ir.Array) -> ir.Array:
        return np.asarray(x + y, ir.STRING)


@frozen(kw_only=True)
class StringNormalizer(ir.Op):
    """A row of strings without the stop words, in a chosen case. An empty result holds one `""`.

    As in ONNX Runtime, case changes letter by letter, so "ß" stays one letter. No locale has to be
    installed: "C" and "POSIX" change only ASCII, Turkish and Azeri ones pair "i" with a dotted
    capital, and all others follow Unicode.
    """

    case_change_action: Literal["LOWER", "UPPER", "NONE"] = "NONE"
    is_case_sensitive: bool = False
    locale: str | None = None
    stopwords: tuple[str, ...] = ()

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, {ir.STRING})
        if x.shape is None:
            return ir.TensorType(ir.STRING, None)
        rows, count = table_shape(x)
        symbolic.require_equal(rows, 1, lambda: f"{quote(x.name)} must be a single row")
        kept = symbolic.fresh("words") if self.stopwords else count
        return ir.TensorType(ir.STRING, (1, kept)[-len(x.shape) :])

    def compute(self, x: ir.Array) -> ir.Array:
        rows = as_table(x)
        if len(rows) != 1:
            raise Error(f"its input must be a single row, not {len(rows)}")
        words = rows[0].tolist()
        if self.stopwords:
            case = "NONE" if self.is_case_sensitive else "LOWER"
            stop = set(self._in_case(case, list(self.stopwords)))
            pairs = zip(words, self._in_case(case, words), strict=True)
            words = [word for word, key in pairs if key not in stop] or [""]
        return np.array(self._in_case(self.case_change_action, words), ir.STRING, ndmin=x.ndim)

    def _in_case(self, case: str, words: list[str]) -> list[str]:
        if case == "NONE":
            return words
        letters = set().union(*words)
        if self.locale in ("C", "POSIX"):
            letters = set(filter(str.isascii, letters))
        table = {ord(letter): _letter_in_case(case, letter) for letter in letters}
        if (self.locale or "").replace("-", "_").partition("_")[0] in ("tr", "az"):
            table |= {ord("i"): "\u0130"} if case == "UPPER" else {ord("I"): "\u0131"}
        return [word.translate(table) for word in words]


@frozen(kw_only=True)
class StringSplit(ir.Op):
    """The pieces of each string along a new last axis, padded with empty ones, and their number.

    Without a delimiter, any run of Unicode whitespace separates; ONNX Runtime knows only the space.
    As there, an empty string has no pieces, and a negative `maxsplit` sets no limit.
    """

    delimiter: str | None = None
    maxsplit: int | None = None

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        require_dtype(x, {ir.STRING})
        shape = None
        if x.shape is not None:
            width: symbolic.Size = (
                symbolic.fresh("pieces") if x.known is None else self.compute(x.known)[0].shape[-1]
            )
            shape = (*x.shape, width)
        return ir.TensorType(ir.STRING, shape), ir.TensorType(ir.INT64, x.shape)

    def compute(self, x: ir.Array) -> tuple[ir.Array, ir.Array]:
        rows = [self._split(text) for text in x.flat]
        counts = np.array([len(row) for row in rows], ir.INT64).reshape(x.shape)
        width = counts.max(initial=0)
        pieces = np.full((*x.shape, width), "", ir.STRING)
        pieces[np.arange(width) < counts[..., None]] = [piece for row in rows for piece in row]
        return pieces, counts

    def _split(self, text: str) -> list[str]:
        limit = -1 if self.maxsplit is None else self.maxsplit
        if not self.delimiter:
            return text.rstrip().split(None, limit)
        return text.split(self.delimiter, limit) if text else []


@frozen
class RegexFullMatch(ir.Op):
    """Whether each string as a whole matches a pattern in RE2's syntax."""

    pattern: str = ""

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, {ir.STRING})
        self._compiled()
        return ir.TensorType(ir.BOOL, x.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        regex = self._compiled()
        matches = [regex.fullmatch(text.encode(errors="surrogatepass")) for text in x.flat]
        return np.array([match is not None for match in matches], ir.BOOL).reshape(x.shape)

    def _compiled(self) -> Any:
        options = re2.Options()
        options.log_errors = False
        try:
            return re2.compile(self.pattern.encode(errors="surrogatepass"), options)
        except re2.error as error:
            cause = printable(error.args[0].decode(errors="replace"))
            raise Error(f"the pattern {quote(self.pattern)} cannot be read: {cause}") from None


@frozen(kw_only=True)
class TfIdfVectorizer(ir.Op):
    """How often each n-gram of a pool occurs in each row, possibly capped at 1 and weighted.

    Weights go with the n-grams of the pool, as in the spec and ONNX Runtime, not with the columns.
    """

    mode: Literal["TF", "IDF", "TFIDF"]
    min_gram_length: int
    max_gram_length: int
    max_skip_count: int
    ngram_counts: tuple[int, ...]
    ngram_indexes: tuple[int, ...]
    pool_int64s: tuple[int, ...] = ()
    pool_strings: tuple[str, ...] = ()
    weights: tuple[float, ...] = ()

    @cached_property
    def _pool(self) -> dict[tuple[Any, ...], int]:
        """The position of each n-gram in the pool."""
        items = one_of(self, "pool_int64s", "pool_strings").tolist()
        grams: list[tuple[Any, ...]] = []
        for n, (start, stop) in enumerate(pairwise((*self.ngram_counts, len(items))), 1):
            if not 0 <= start <= stop <= len(items) or (stop - start) % n:
                raise Error(f"ngram_counts does not mark out whole {n}-grams in the pool")
            grams += [tuple(items[k : k + n]) for k in range(start, stop, n)]
        pool = {gram: position for position, gram in enumerate(grams)}
        if len(pool) < len(grams):
            raise Error("the pool lists an n-gram twice")
        return pool

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_length("ngram_indexes", self.ngram_indexes, len(self._pool))
        require_length("weights", self.weights, 0, len(self._pool))
        require_dtype(x, {ir.STRING} if self.pool_strings else ir.INDICES)
        if not 1 <= self.min_gram_length <= self.max_gram_length:
            raise Error("min_gram_length must be at least 1, and at most max_gram_length")
        if self.max_skip_count < 0:
            raise Error(f"max_skip_count must not be negative, but is {self.max_skip_count}")
        if min(self.ngram_indexes, default=-1) < 0:
            raise Error("it needs ngram_indexes, none of them negative")
        if x.shape is None:
            return ir.TensorType(ir.FLOAT32, None)
        if len(x.shape) > 2:
            raise Error(f"{quote(x.name)} must have rank 2 or less, not {len(x.shape)}")
        return ir.TensorType(ir.FLOAT32, (*x.shape[:-1], max(self.ngram_indexes) + 1))

    def compute(self, x: ir.Array) -> ir.Array:
        rows, width = as_table(np.atleast_1d(x)), max(self.ngram_indexes) + 1
        require_room((len(rows), width))
        result = np.zeros((len(rows), width), ir.FLOAT32)
        weights = self.weights if self.mode != "TF" else ()
        for scores, tokens in zip(result, rows.tolist(), strict=True):
            for position, count in Counter(map(self._pool.get, self._grams(tokens))).items():
                if position is not None:
                    column = self.ngram_indexes[position]
                    weight = weights[position] if weights else 1
                    is_capped = self.mode == "IDF"
                    scores[column] = weight if is_capped else scores[column] + count * weight
        return result.reshape(*x.shape[:-1], width)

    def _grams(self, tokens: list[Any]) -> Iterator[tuple[Any, ...]]:
        for n in range(self.min_gram_length, min(self.max_gram_length, len(self.ngram_counts)) + 1):
            widest = 1 if n == 1 else min(self.max_skip_count + 1, (len(tokens) - 1) // (n - 1))
            for stride in range(1, widest + 1):
                yield from zip(*(tokens[k * stride :] for k in range(n)), strict=False)


def _letter_in_case(case: str, letter: str) -> str:
    """Unicode's mapping to a single letter, where Python's may give several."""
    if case == "LOWER":
        return letter.lower()[0]
    return next(form for form in (letter.upper(), letter.title(), letter) if len(form) == 1)
