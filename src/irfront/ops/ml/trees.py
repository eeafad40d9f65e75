"""Tree ensembles: the newest operator, and the two deprecated ones that converters still write."""

from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.ml.bases import (
    FEATURES,
    MLOp,
    PostTransform,
    as_table,
    as_vector,
    for_both_classes,
    one_of,
    require_length,
    table_shape,
    transformed,
)
from irfront.ops.ml.forest import MEMBER, Aggregate, Branches, Forest, require_in_range
from irfront.ops.type_rules.checks import require_dtype

__all__ = ["TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"]

Mode: TypeAlias = Literal[
    "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF"
]

_CODES = {mode: code for code, mode in enumerate(get_args(Mode))}
_REALS = frozenset({ir.FLOAT16, ir.FLOAT32, ir.FLOAT64})


@frozen(kw_only=True)
class TreeEnsemble(MLOp):
    """For each target, the sum, mean, least or greatest weight of the leaves that a row reaches.

    As in ONNX Runtime, NaN always passes a test for inequality, a target without a leaf scores 0,
    and PROBIT is the only `post_transform` that applies to a single target. Its codes are the
    spec's, 1 for SOFTMAX and 2 for LOGISTIC, which ONNX Runtime swaps.
    """

    traits = ir.Trait.DISCONTINUOUS

    tree_roots: tuple[int, ...]
    nodes_featureids: tuple[int, ...]
    nodes_modes: ir.TensorData
    nodes_splits: ir.TensorData
    nodes_truenodeids: tuple[int, ...]
    nodes_trueleafs: tuple[int, ...]
    nodes_falsenodeids: tuple[int, ...]
    nodes_falseleafs: tuple[int, ...]
    nodes_missing_value_tracks_true: tuple[int, ...] = ()
    nodes_hitrates: ir.TensorData | None = None
    membership_values: ir.TensorData | None = None
    leaf_targetids: tuple[int, ...]
    leaf_weights: ir.TensorData
    n_targets: int | None = None
    aggregate_function: Literal[0, 1, 2, 3] = 1
    post_transform: Literal[0, 1, 2, 3, 4] = 0

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, _REALS)
        require_length(
            "nodes_hitrates", as_vector(self.nodes_hitrates), 0, len(self.nodes_featureids)
        )
        return ir.TensorType(x.dtype, (_require_rows(x, self._forest), self._forest.target_count))

    def compute(self, x: ir.Array) -> ir.Array:
        scores, _ = self._forest.scores(as_table(x), get_args(Aggregate)[self.aggregate_function])
        return transformed(scores, get_args(PostTransform)[self.post_transform]).astype(x.dtype)

    @cached_property
    def _forest(self) -> Forest:
        weights = _reals(self, "leaf_weights")
        targets = _column(self, "leaf_targetids", len(weights))
        return Forest(
            branches=self._branches(len(weights)),
            starts=np.arange(len(weights) + 1),
            targets=targets,
            weights=weights,
            target_count=_target_count(self.n_targets, targets),
        )

    def _branches(self, leaves: int) -> Branches:
        if self.nodes_modes.dtype != ir.UINT8:
            raise Error(f"nodes_modes must be u8, not {ir.dtype_name(self.nodes_modes.dtype)}")
        modes, roots = as_vector(self.nodes_modes), np.array(self.tree_roots, ir.INT64)
        count, thresholds = len(modes), _reals(self, "nodes_splits")
        require_length("nodes_splits", thresholds, count)
        require_in_range("a mode", modes, MEMBER + 1)
        require_in_range("a root", roots, count)
        members, owners = _reals(self, "membership_values"), np.flatnonzero(modes == MEMBER)
        is_member = ~np.isnan(members)
        sets = np.cumsum(~is_member)[is_member]
        require_in_range("the number of a set in membership_values", sets, len(owners))
        links = [self._links(side, count, leaves) for side in ("false", "true")]
        return Branches(
            roots=roots,
            features=_column(self, "nodes_featureids", count),
            modes=modes,
            thresholds=thresholds,
            passes_nan=_passes_nan(self.nodes_missing_value_tracks_true, count),
            links=np.stack(links, axis=1),
            member_of=owners[sets],
            members=members[is_member],
        )

    def _links(self, side: str, count: int, leaves: int) -> ir.Array:
        ids = _column(self, f"nodes_{side}nodeids", count)
        is_leaf = _column(self, f"nodes_{side}leafs", count) != 0
        require_in_range(f"a leaf in nodes_{side}nodeids", ids[is_leaf], leaves)
        require_in_range(f"a node in nodes_{side}nodeids", ids[~is_leaf], count)
        return np.where(is_leaf, ~ids, ids)


@frozen(kw_only=True)
class _NumberedTrees(MLOp):
    """Trees whose nodes and votes go by a tree id and a node id. A tree lists its root first."""

    traits = ir.Trait.DISCONTINUOUS

    nodes_treeids: tuple[int, ...] = ()
    nodes_nodeids: tuple[int, ...] = ()
    nodes_featureids: tuple[int, ...] = ()
    nodes_modes: tuple[Mode, ...] = ()
    nodes_values: tuple[float, ...] = ()
    nodes_values_as_tensor: ir.TensorData | None = None
    nodes_truenodeids: tuple[int, ...] = ()
    nodes_falsenodeids: tuple[int, ...] = ()
    nodes_missing_value_tracks_true: tuple[int, ...] = ()
    nodes_hitrates: tuple[float, ...] = ()
    nodes_hitrates_as_tensor: ir.TensorData | None = None
    base_values: tuple[float, ...] = ()
    base_values_as_tensor: ir.TensorData | None = None
    post_transform: PostTransform = "NONE"

    @cached_property
    def _base(self) -> ir.Array:
        return _reals(self, "base_values", "base_values_as_tensor")

    def _plant(self, prefix: str, target_count: int | None) -> Forest:
        """The forest whose votes are in the attributes that start with `prefix`."""
        count = len(self.nodes_modes)
        if not count:
            raise Error("it has no nodes")
        ids = _NodeIds(_column(self, "nodes_treeids", count), _column(self, "nodes_nodeids", count))
        weights = _reals(self, f"{prefix}_weights", f"{prefix}_weights_as_tensor")
        trees, nodes, targets = (
            _column(self, f"{prefix}_{name}", len(weights))
            for name in ("treeids", "nodeids", "ids")
        )
        voters = ids.positions(trees, nodes)
        order = np.argsort(voters, kind="stable")
        return Forest(
            branches=self._branches(ids, count),
            starts=np.searchsorted(voters[order], np.arange(count + 1)),
            targets=targets[order],
            weights=weights[order],
            target_count=_target_count(target_count, targets),
        )

    def _branches(self, ids: "_NodeIds", count: int) -> Branches:
        modes = np.fromiter(map(_CODES.__getitem__, self.nodes_modes), ir.UINT8, count)
        thresholds = _reals(self, "nodes_values", "nodes_values_as_tensor")
        require_length("nodes_values", thresholds, count)
        is_branch = modes != _CODES["LEAF"]
        link_to = np.where(is_branch, np.cumsum(is_branch) - 1, ~np.arange(count))
        children = [
            ids.positions(ids.trees[is_branch], _column(self, name, count)[is_branch])
            for name in ("nodes_falsenodeids", "nodes_truenodeids")
        ]
        return Branches(
            roots=link_to[ids.roots],
            features=_column(self, "nodes_featureids", count)[is_branch],
            modes=modes[is_branch],
            thresholds=thresholds[is_branch],
            passes_nan=_passes_nan(self.nodes_missing_value_tracks_true, count)[is_branch],
            links=link_to[np.stack(children, axis=1)],
        )


@frozen(kw_only=True)
class TreeEnsembleClassifier(_NumberedTrees):
    """The best class and the scores of all, summed over the leaves that a row reaches.

    Two classes follow ONNX Runtime. Where the leaves vote only for class 0, their sum `s` stands
    for the second class, which wins above 0.5 with the scores `1 - s` and `s`; or, if any weight is
    negative, above 0 with `-s` and `s`. LOGISTIC applies to `-s` and `s`, and the softmaxes do not
    apply. Where they vote for both, the second wins whenever its score is positive. The label is
    always one of the class labels, though ONNX Runtime then gives 0 or 1 in place of an integer.
    """

    class_treeids: tuple[int, ...] = ()
    class_nodeids: tuple[int, ...] = ()
    class_ids: tuple[int, ...] = ()
    class_weights: tuple[float, ...] = ()
    class_weights_as_tensor: ir.TensorData | None = None
    classlabels_int64s: tuple[int, ...] = ()
    classlabels_strings: tuple[str, ...] = ()

    @cached_property
    def _labels(self) -> ir.Array:
        return one_of(self, "classlabels_int64s", "classlabels_strings")

    @cached_property
    def _forest(self) -> Forest:
        return self._plant("class", len(self._labels))

    @cached_property
    def _sums_a_probability(self) -> bool:
        targets, weights = self._forest.targets, self._forest.weights
        return bool((targets == targets[:1]).all() and (weights >= 0).all())

    def infer(self, x: ir.Value) -> tuple[ir.TensorType, ir.TensorType]:
        require_dtype(x, FEATURES)
        rows, classes = _require_rows(x, self._forest), len(self._labels)
        require_length("base_values", self._base, 0, classes, 1 if classes == 2 else classes)
        return ir.TensorType(self._labels.dtype, (rows,)), ir.TensorType(
            ir.FLOAT32, (rows, classes)
        )

    def compute(self, x: ir.Array) -> tuple[ir.Array, ir.Array]:
        decide = self._between_two if len(self._labels) == 2 else self._among_many
        winners, scores = decide(*self._forest.scores(as_table(x), "SUM"))
        return self._labels.take(winners), scores.astype(ir.FLOAT32)

    def _among_many(self, scores: ir.Array, has_vote: ir.Array) -> tuple[ir.Array, ir.Array]:
        if self._base.size:
            scores += self._base
        candidates = scores if self._base.size else np.where(has_vote, scores, -np.inf)
        return candidates.argmax(axis=1), transformed(scores, self.post_transform)

    def _between_two(self, scores: ir.Array, has_vote: ir.Array) -> tuple[ir.Array, ir.Array]:
        (first, second), (has_first, has_second) = scores.T, has_vote.T
        base, is_margin = self._base, not self._sums_a_probability
        if len(base) == 2:
            second[has_second] = first[has_second] + base[1]
            first[:] = np.where(has_second, -second, first + base[0])
        elif len(base) == 1:
            first += base[0]
        first[~has_first] = 0
        winners = np.where(has_second, second, first) > (0 if is_margin else 0.5)
        is_pair = has_second | (len(base) == 2)
        spread = for_both_classes(first, self.post_transform, is_margin=is_margin)
        return winners, np.where(is_pair[:, None], transformed(scores, self.post_transform), spread)


@frozen(kw_only=True)
class TreeEnsembleRegressor(_NumberedTrees):
    """For each target, a base value plus the aggregated weights of the leaves that a row reaches.

    It follows ONNX Runtime where TreeEnsemble does. A target without a leaf keeps its base value,
    which ONNX Runtime drops.
    """

    target_treeids: tuple[int, ...] = ()
    target_nodeids: tuple[int, ...] = ()
    target_ids: tuple[int, ...] = ()
    target_weights: tuple[float, ...] = ()
    target_weights_as_tensor: ir.TensorData | None = None
    n_targets: int | None = None
    aggregate_function: Aggregate = "SUM"

    @cached_property
    def _forest(self) -> Forest:
        return self._plant("target", self.n_targets)

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, FEATURES)
        rows, targets = _require_rows(x, self._forest), self._forest.target_count
        require_length("base_values", self._base, 0, targets)
        return ir.TensorType(ir.FLOAT32, (rows, targets))

    def compute(self, x: ir.Array) -> ir.Array:
        scores, _ = self._forest.scores(as_table(x), self.aggregate_function)
        if self._base.size:
            scores += self._base
        return transformed(scores, self.post_transform).astype(ir.FLOAT32)


class _NodeIds:
    """Finds the position of a node in the attribute lists from its tree id and its node id."""

    def __init__(self, trees: ir.Array, nodes: ir.Array) -> None:
        self.trees, self._nodes = trees, nodes
        self._tree_ids, firsts = np.unique(trees, return_index=True)
        self.roots = np.sort(firsts)
        self._node_ids = np.unique(nodes)
        self._keys, self._positions = np.unique(self._key(trees, nodes), return_index=True)
        if len(self._keys) < len(trees):
            raise Error("two nodes of one tree have the same id")

    def positions(self, trees: ir.Array, nodes: ir.Array) -> ir.Array:
        """The position of each of these nodes."""
        found = self._positions.take(self._keys.searchsorted(self._key(trees, nodes)), mode="clip")
        for k in np.flatnonzero((self.trees[found] != trees) | (self._nodes[found] != nodes)):
            raise Error(f"tree {trees[k]} has no node {nodes[k]}")
        return found

    def _key(self, trees: ir.Array, nodes: ir.Array) -> ir.Array:
        tree_ranks = self._tree_ids.searchsorted(trees)
        return tree_ranks * len(self._node_ids) + self._node_ids.searchsorted(nodes)


def _require_rows(x: ir.Value, forest: Forest) -> symbolic.Size:
    """The number of rows of `x`, which must have every feature that the trees test."""
    (rows, features), needed = table_shape(x), forest.feature_count
    symbolic.require_at_most(
        needed, features, f"{quote(x.name)} must have at least {needed} feature(s)"
    )
    return rows


def _column(op: ir.Op, name: str, count: int) -> ir.Array:
    require_length(name, getattr(op, name), count)
    return np.fromiter(getattr(op, name), ir.INT64, count)


def _reals(op: ir.Op, *names: str) -> ir.Array:
    values = one_of(op, *names, required=False)
    if values.dtype not in _REALS:
        raise Error(f"{names[-1]} must hold floats, not {ir.dtype_name(values.dtype)}")
    return values


def _passes_nan(flags: tuple[int, ...], count: int) -> ir.Array:
    require_length("nodes_missing_value_tracks_true", flags, 0, count)
    return np.array(flags, ir.BOOL) if flags else np.zeros(count, ir.BOOL)


def _target_count(stated: int | None, targets: ir.Array) -> int:
    return int(targets.max(initial=0)) + 1 if stated is None else stated
