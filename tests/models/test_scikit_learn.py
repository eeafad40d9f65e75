"""scikit-learn pipelines, as skl2onnx converts them, against ONNX Runtime."""

import re
from importlib import import_module
from typing import ClassVar

import numpy as np
import onnx
import pytest
from attrs import frozen

import irfront
from irfront.ir.domain import registry
from irfront.symbolic.facts import fresh
from tests.support import assert_same, normal, run, run_ort

pytestmark = [
    pytest.mark.models,
    pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning"),
]

FEW = {"n_estimators": 10, "random_state": 0}
CLASSIFIERS = {
    "forest": ("ensemble.RandomForestClassifier", FEW),
    "extra trees": ("ensemble.ExtraTreesClassifier", FEW),
    "boosting": ("ensemble.GradientBoostingClassifier", FEW),
    "adaboost": ("ensemble.AdaBoostClassifier", FEW),
    "logistic": ("linear_model.LogisticRegression", {}),
    "svm": ("svm.SVC", {}),
    "svm with probabilities": ("svm.SVC", {"probability": True, "random_state": 0}),
    "polynomial svm": ("svm.SVC", {"kernel": "poly", "coef0": 0.5}),
    "naive bayes": ("naive_bayes.GaussianNB", {}),
}
OTHER_ESTIMATORS = {
    "forest": ("ensemble.RandomForestRegressor", FEW),
    "boosting": ("ensemble.GradientBoostingRegressor", FEW),
    "linear": ("linear_model.LinearRegression", {}),
    "svm": ("svm.SVR", {}),
    "one-class svm": ("svm.OneClassSVM", {}),
    "isolation forest": ("ensemble.IsolationForest", {"n_estimators": 3, "random_state": 0}),
}
TRAIN, TEST = normal(120, 5), normal(60, 5)


def make(name, *arguments, **options):
    module, member = name.split(".")
    return getattr(import_module(f"sklearn.{module}"), member)(*arguments, **options)


def pipeline(*steps):
    return make("pipeline.make_pipeline", *steps)


def target(x):
    return x[:, 0] + x[:, 1] * x[:, 2] + normal(len(x)) / 3


def with_gaps(x):
    return np.where(normal(*x.shape, seed=1) > 1.2, np.nan, x)


def convert(estimator, sample, **options):
    import skl2onnx

    return skl2onnx.to_onnx(estimator, sample, **options)


def check(proto, x):
    feeds = {"X": x}
    expected, graph = run_ort(proto, feeds), irfront.load(proto)
    simplified = irfront.simplify(graph)
    for each in (graph, simplified):
        assert_same(run(each, feeds), expected, rtol=1e-4, atol=1e-5)
        exported = irfront.to_onnx(each)
        onnx.checker.check_model(exported)
        assert_same(run_ort(exported, feeds), expected)
    assert irfront.verify(graph, simplified, feeds)
    assert irfront.verify(graph, simplified)
    return graph


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("labels", [[7, 3], ["no", "yes"], [7, 3, 9], ["a", "d", "c", "b"]])
@pytest.mark.parametrize("zipmap", [True, False])
def test_classifiers(name, labels, zipmap):
    cls, options = CLASSIFIERS[name]
    ranks = target(TRAIN).argsort().argsort()
    y = np.array(labels)[ranks * len(labels) // len(ranks)]
    steps = make("impute.SimpleImputer"), make("preprocessing.StandardScaler"), make(cls, **options)
    fitted = pipeline(*steps).fit(with_gaps(TRAIN), y)
    check(convert(fitted, TRAIN, options={"zipmap": zipmap}), with_gaps(TEST))


@pytest.mark.parametrize("classes", [2, 3])
def test_linear_svm(classes):
    fitted = make("svm.LinearSVC").fit(TRAIN, TRAIN[:, :classes].argmax(axis=1))
    check(convert(fitted, TRAIN), TEST)


@pytest.mark.parametrize(
    ("name", "y"),
    [
        ("linear_model.RidgeClassifier", target(TRAIN) > 0),
        ("ensemble.RandomForestRegressor", TRAIN[:, :3]),
    ],
)
def test_outputs_whose_shape_the_converter_declares_wrongly(name, y):
    proto = convert(make(name, random_state=0).fit(TRAIN, y), TRAIN)
    with pytest.warns(irfront.ModelWarning, match="declares wrong types"):
        check(proto, TEST)


@pytest.mark.parametrize("name", OTHER_ESTIMATORS)
def test_regressors_and_outlier_detectors(name):
    cls, options = OTHER_ESTIMATORS[name]
    fitted = pipeline(make("preprocessing.RobustScaler"), make(cls, **options))
    fitted.fit(TRAIN, target(TRAIN))
    check(convert(fitted, TRAIN, target_opset={"": 21, "ai.onnx.ml": 3}), TEST)


def test_a_forest_with_missing_values():
    fitted = make("ensemble.RandomForestRegressor", **FEW).fit(with_gaps(TRAIN), target(TRAIN))
    check(convert(fitted, TRAIN), with_gaps(TEST))


def test_columns_with_their_own_preprocessing_lower_to_core():
    columns = make(
        "compose.make_column_transformer",
        (make("preprocessing.OneHotEncoder", handle_unknown="ignore"), [0]),
        (make("preprocessing.Binarizer", threshold=0.5), [1]),
        (make("preprocessing.Normalizer"), [2, 3]),
        (make("preprocessing.MaxAbsScaler"), [4, 1]),
    )
    fitted = pipeline(columns, make("linear_model.LogisticRegression"))
    fitted.fit(TRAIN.round(), target(TRAIN) > 0)
    graph = check(convert(fitted, TRAIN, options={"zipmap": False}), (2 * TEST).round())
    assert irfront.verify(graph, irfront.lower(graph, keep=irfront.CORE))


@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        ("OneHotEncoder", {"handle_unknown": "ignore"}),
        ("OrdinalEncoder", {"handle_unknown": "use_encoded_value", "unknown_value": -1}),
    ],
)
def test_encoders_of_strings(encoder, options):
    words = np.random.default_rng(0).choice(["red", "green", "blue"], (120, 2)).astype(object)
    forest = make("ensemble.RandomForestClassifier", **FEW)
    fitted = pipeline(make(f"preprocessing.{encoder}", **options), forest)
    fitted.fit(words, (words == "red").sum(axis=1))
    check(convert(fitted, words.astype(str)), np.vstack([words, [["red", "mauve"]]]))


def test_dict_vectorizer():
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    rows = [{"a": 1.0, "b": 2.0}, {"b": -1.0, "c": 3.0}, {"a": 4.0}]
    vectorizer = make("feature_extraction.DictVectorizer")
    fitted = pipeline(vectorizer, make("linear_model.Ridge")).fit(rows, [1, 2, 4])
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    check(convert(fitted, None, initial_types=types), {"c": 0.5, "a": 2.0, "z": 1.0})


@frozen(kw_only=True)
class Tokenizer(irfront.Op):
    """As much of ONNX Runtime's own operator as skl2onnx uses, since ONNX has no such thing."""

    domain: ClassVar[str] = "com.microsoft"
    mark: bool
    mincharnum: int
    pad_value: str
    tokenexp: str

    def infer(self, x):
        return irfront.TensorType(x.dtype, (*x.shape, fresh("tokens")))

    def compute(self, x):
        rows = [re.findall(self.tokenexp, text, re.ASCII) for text in x.flat]
        width = max(map(len, rows), default=0)
        padded = [row + [self.pad_value] * (width - len(row)) for row in rows]
        return np.array(padded, object).reshape(*x.shape, width)


@pytest.mark.parametrize("vectorizer", ["CountVectorizer", "TfidfVectorizer"])
def test_text(vectorizer, monkeypatch):
    from sklearn.feature_extraction import text

    monkeypatch.setitem(registry, (Tokenizer.domain, "Tokenizer"), Tokenizer)
    words = np.random.default_rng(0).choice("The cat sat on the Mat all day".split(), (40, 7))
    lines = np.array([" ".join(row[: 2 + k % 6]) for k, row in enumerate(words)], object)
    step = getattr(text, vectorizer)(ngram_range=(1, 2))
    fitted = pipeline(step, make("linear_model.LogisticRegression"))
    fitted.fit(lines[:30], np.arange(30) % 3)
    check(convert(fitted, lines.astype(str), options={id(step): {"locale": "C"}}), lines)
