"""The valid models that mutants are made from."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from attrs import Factory, frozen
from onnx import helper, numpy_helper

from tests.conformance import all_cases
from tests.onnx.model_files import point_to
from tests.support import CNN, model, normal

HERE = Path(__file__).parent
WEIGHTS = normal(20, 20)
DATA_FILES = {"weights.bin": b"abc" + WEIGHTS.tobytes()}
"""What lies beside every mutant."""


@frozen
class Original:
    name: str
    model: onnx.ModelProto
    feeds: dict = Factory(dict)
    """Values that suit the inputs, where random ones might not."""


@cache
def own_families():
    """The project's own models, which are quick to load. Each is a family of one."""
    files = {path.parent.name: path for path in HERE.parent.glob("cases/*/model.onnxtxt")}
    files |= {path.stem: path for path in (CNN, *HERE.glob("models/*.onnxtxt"))}
    models = {name: onnx.parser.parse_model(path.read_text()) for name, path in files.items()}
    models["storage"] = _every_storage()
    return [[Original(name, models[name])] for name in sorted(models)]


@cache
def conformance_families():
    """onnx's cases by operator, so that one with hundreds of cases does not crowd out the rest."""
    families = defaultdict(list)
    for case in all_cases():
        nodes = case.model.graph.node
        family = nodes[0].op_type if len(nodes) == 1 else f"{len(nodes) % 16} of several"
        families[family].append(Original(case.name, case.model, case.feeds))
    return [families[name] for name in sorted(families)]


def _every_storage():
    proto = model(
        """(float[n, 20] x) => (float[n, 20] y, float[3] small, string[2] text)
        <int4[3] packed = {33, 7}, string[2] words = {"a", "b"}> {
          product = MatMul(x, external)
          y = Add(product, sparse)
          small = Cast<to = 1>(packed)
          text = Identity(words)
        }""",
        external=WEIGHTS,
    )
    point_to(proto.graph.initializer[-1], "weights.bin", offset=3, length=WEIGHTS.nbytes)
    values = numpy_helper.from_array(np.float32([1, 2]), "sparse")
    indices = numpy_helper.from_array(np.int64([3, 17]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [20]))
    return proto
