import pickle
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import irfront
from tests.ops.ml.checks import (
    DOMAIN,
    FEATURE_DTYPES,
    LABELS,
    TRANSFORMS,
    check,
    floats,
    labelled,
    refuses,
)
from tests.support import assert_same, ints, node_model, run, run_ort

MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
X = np.random.default_rng(0).choice(floats(-1, 0, 1, 2, np.nan, np.inf), (60, 3))


def numbered_trees(prefix, targets, *, modes=MODES, lowest=-1, trees=(4, 0, 9)):
    """Random trees with gaps in their ids. `targets(rng)` gives those that a leaf votes for."""
    rng, lists = np.random.default_rng(1), defaultdict(list)

    def add(prefix, **entries):
        for name, entry in entries.items():
            lists[f"{prefix}_{name}"].append(entry)

    def grow(tree, node):
        is_leaf = node > 7 or (node > 3 and rng.random() < 0.3)
        true, false = (0, 0) if is_leaf else (2 * node, 2 * node + 1)
        add("nodes", treeids=tree, nodeids=node, truenodeids=true, falsenodeids=false)
        add("nodes", modes="LEAF" if is_leaf else str(rng.choice(modes)))
        add("nodes", featureids=int(rng.integers(3)), values=float(rng.integers(2)))
        add("nodes", missing_value_tracks_true=int(rng.integers(2)))
        if is_leaf:
            for target in targets(rng):
                weight = rng.uniform(lowest, 1) / len(trees)
                add(prefix, treeids=tree, nodeids=node, ids=int(target), weights=weight)
        else:
            grow(tree, false)
            grow(tree, true)

    for tree in trees:
        grow(tree, 1)
    return dict(lists)


def regressor(count=1, **options):
    trees = numbered_trees("target", lambda rng: rng.choice(count, min(count, 2), False), **options)
    return trees | {"n_targets": count, "opset": 3}


def classifier(labels, targets, **options):
    names = labelled(labels, ints="classlabels_int64s")
    return numbered_trees("class", targets, **options) | names | {"opset": 3, "outputs": 2}


def ensemble(dtype=np.float32, targets=3):
    """Three trees with branches of every mode. The children are numbered as in a heap."""
    rng, count, roots = np.random.default_rng(2), 14, 3
    attributes = {"tree_roots": list(range(roots)), "n_targets": targets, "opset": 5}
    for side, offset in (("true", roots), ("false", roots + 1)):
        children = 2 * np.arange(count) + offset
        is_leaf = children >= count
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(is_leaf, children - count, children)
    return attributes | {
        "nodes_featureids": rng.integers(3, size=count),
        "nodes_modes": from_array(np.arange(count, dtype=np.uint8)[::-1] % 7),
        "nodes_splits": from_array(rng.integers(2, size=count).astype(dtype)),
        "nodes_missing_value_tracks_true": rng.integers(2, size=count),
        "membership_values": from_array(np.array([2, -1, np.nan, 0, np.nan], dtype)),
        "leaf_targetids": np.arange(count + roots) % targets,
        "leaf_weights": from_array(rng.standard_normal(count + roots).astype(dtype)),
    }


@pytest.mark.parametrize("modes", [MODES, *([mode] for mode in MODES)])
def test_comparisons_and_missing_values(modes):
    attributes = regressor(modes=modes)
    check("TreeEnsembleRegressor", X, **attributes)
    del attributes["nodes_missing_value_tracks_true"]
    check("TreeEnsembleRegressor", X, **attributes | {"opset": 1})


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("count", [1, 5])
def test_regressor(aggregate, transform, count):
    attributes = regressor(count) | {"aggregate_function": aggregate, "post_transform": transform}
    check("TreeEnsembleRegressor", X, **attributes)
    attributes |= numbered_trees("target", lambda rng: range(count))
    check("TreeEnsembleRegressor", X, base_values=[0.5, -1.0, 2.0, 0.0, 3.0][:count], **attributes)


def test_a_target_without_a_leaf_keeps_its_base_value():
    attributes, base = regressor(5), [0.5, -1.0, 2.0, 0.0, 3.0]
    (votes,) = run_ort(*node_model("TreeEnsembleRegressor", X, domain=DOMAIN, **attributes))
    expected = [votes + floats(*base)]
    check("TreeEnsembleRegressor", X, base_values=base, expected=expected, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("lowest", [0, -1])
@pytest.mark.parametrize("base", [[], [0.05], [0.05, -0.15]])
@pytest.mark.parametrize("voted", [[0], [1], [0, 1]])
def test_two_classes(transform, lowest, base, voted):
    attributes = classifier(LABELS[1][:2], lambda rng: voted, lowest=lowest)
    attributes |= {"base_values": base} if base else {}
    check("TreeEnsembleClassifier", X, post_transform=transform, **attributes)


def test_two_classes_keep_their_integer_labels():
    def attributes(labels):
        return classifier(labels, lambda rng: [0, 1])

    proto, feeds = node_model("TreeEnsembleClassifier", X, domain=DOMAIN, **attributes([0, 1]))
    winners, scores = run_ort(proto, feeds)
    check("TreeEnsembleClassifier", X, expected=[ints(7, 3)[winners], scores], **attributes([7, 3]))


def test_a_tie_is_decided_in_float32():
    attributes = classifier([7, 3], lambda rng: [0], trees=range(5))
    attributes["class_weights"] = [0.1] * len(attributes["class_weights"])
    check("TreeEnsembleClassifier", X, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("labels", LABELS)
def test_many_classes(transform, labels):
    attributes = classifier(labels, lambda rng: [rng.integers(4)]) | {"post_transform": transform}
    check("TreeEnsembleClassifier", X, **attributes)
    check("TreeEnsembleClassifier", X, base_values=[0.1, -0.2, 0.0, 0.05], **attributes)


@pytest.mark.parametrize("dtype", FEATURE_DTYPES)
@pytest.mark.parametrize("rows", [0, 9])
def test_inputs(dtype, rows):
    x = np.nan_to_num(X[:rows], posinf=5).astype(dtype)
    check("TreeEnsembleClassifier", x, **classifier(LABELS[0], lambda rng: range(4)))


def test_doubles_keep_their_precision():
    attributes = regressor()
    attributes["nodes_values_as_tensor"] = from_array(np.add(attributes.pop("nodes_values"), 1e-12))
    attributes["target_weights_as_tensor"] = from_array(np.array(attributes.pop("target_weights")))
    check("TreeEnsembleRegressor", X.astype(np.float64), **attributes)


def test_more_rows_than_are_walked_at_once():
    check("TreeEnsembleRegressor", np.tile(X, (60, 1)), **regressor(2, trees=range(20)))


def test_a_tree_that_is_one_leaf():
    names = ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    attributes = {f"nodes_{name}": [0] for name in names}
    attributes |= {f"target_{name}": [0] for name in ("treeids", "nodeids", "ids")}
    attributes |= {"nodes_modes": ["LEAF"], "nodes_values": [0.0], "target_weights": [2.0]}
    check("TreeEnsembleRegressor", X, n_targets=1, **attributes)


@pytest.mark.parametrize("aggregate", range(4))
@pytest.mark.parametrize(
    ("code", "transform"), list(enumerate(["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]))
)
@pytest.mark.parametrize(("dtype", "targets"), [(np.float32, 3), (np.float64, 3), (np.float32, 1)])
def test_ensemble(aggregate, code, transform, dtype, targets):
    """ONNX Runtime has its own order of the transforms, which is that of `TRANSFORMS`."""
    x, attributes = X.astype(dtype), ensemble(dtype, targets) | {"aggregate_function": aggregate}
    theirs = attributes | {"post_transform": TRANSFORMS.index(transform)}
    expected = run_ort(*node_model("TreeEnsemble", x, domain=DOMAIN, **theirs))
    check("TreeEnsemble", x, expected=expected, post_transform=code, **attributes)


def test_ensemble_in_half_precision():
    (wide,) = run_ort(*node_model("TreeEnsemble", X, domain=DOMAIN, **ensemble()))
    half = {"expected": [wide.astype(np.float16)], "atol": 4e-3}
    check("TreeEnsemble", X.astype(np.float16), **ensemble(np.float16), **half)


@pytest.mark.parametrize(("opset", "exported_at"), [(1, 1), (3, 3), (5, 4)])
def test_deprecated_operators_are_exported_where_they_exist(opset, exported_at):
    def build(opset):
        attributes = regressor() | {"opset": opset}
        return node_model("TreeEnsembleRegressor", X, domain=DOMAIN, **attributes)

    proto, feeds = build(opset)
    graph = pickle.loads(pickle.dumps(irfront.load(proto)))
    exported, expected = irfront.to_onnx(graph), run_ort(*build(3))
    onnx.checker.check_model(exported, full_check=True)
    assert {entry.domain: entry.version for entry in exported.opset_import}[DOMAIN] == exported_at
    assert_same(run_ort(exported, feeds), expected)
    assert_same(run(graph, feeds), expected)


@pytest.mark.parametrize(
    ("message", "name", "first"),
    [
        ("form a cycle", "nodes_truenodeids", 1),
        ("tree 4 has no node 99", "nodes_falsenodeids", 99),
        ("tree 5 has no node", "target_treeids", 5),
        ("the same id", "nodes_nodeids", 2),
        ("must not be negative", "nodes_featureids", -1),
        ("at least 8 feature", "nodes_featureids", 7),
        ("target is 1", "target_ids", 1),
        ("must be one of", "nodes_modes", "BRANCH"),
    ],
)
def test_broken_numbered_trees(message, name, first):
    attributes = regressor()
    attributes[name][0] = first
    refuses(message, "TreeEnsembleRegressor", X, **attributes)


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("a root is 14", {"tree_roots": [14]}),
        ("a mode is 7", {"nodes_modes": from_array(np.full(14, 7, np.uint8))}),
        (
            "a leaf in nodes_truenodeids is 17",
            {"nodes_trueleafs": [1] * 14, "nodes_truenodeids": [17] * 14},
        ),
        ("nodes_featureids must have 14", {"nodes_featureids": [0]}),
        ("form a cycle", {"nodes_falseleafs": [0] * 14, "nodes_falsenodeids": [0] * 14}),
        ("a set in", {"membership_values": from_array(floats(1, np.nan, 2, np.nan, 3))}),
        ("at least one target", {"n_targets": 0}),
    ],
)
def test_broken_ensembles(message, change):
    refuses(message, "TreeEnsemble", X, **ensemble() | change)
