"""irfront as an ONNX backend: pass this module, or its `Backend`, to `onnx.backend.test`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from irfront import ir
from irfront.errors import Error, RunError
from irfront.interpreter import run
from irfront.onnx.importer.importer import load
from irfront.onnx.operators import normal_domain
from irfront.onnx.protos.types import type_proto
from irfront.onnx.versions import NEWEST_OPSETS

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A loaded model, ready to run."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a dict of inputs, a list of them or one array.

        A list may leave out the inputs that have defaults. `check` and `seed` are as for `run`.
        """
        options = {name: kwargs[name] for name in ("check", "seed") if name in kwargs}
        results = run(self.graph, self._feeds(inputs), **options)
        names = [value.name for value in self.graph.outputs]
        return base.namedtupledict("Outputs", names)(*results)

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        names = [value.name for value in self.graph.inputs]
        if len(given) > len(names):
            raise RunError(f"the model has {len(names)} input(s), but is given {len(given)}")
        if len(given) < len(names):
            names.sort(key=lambda name: name in self.graph.defaults)
        return dict(zip(names, given, strict=False))


class Backend(base.Backend):
    """Runs models with the NumPy interpreter. Keywords that it does not know are ignored."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only the CPU is supported."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` would succeed."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load `model`. It takes the keywords of `load`."""
        if not cls.supports_device(device):
            raise Error(f"irfront runs only on the device 'CPU', not on {device!r}")
        names = ("shapes", "dims", "strict", "freeze_defaults")
        return BackendRep(load(model, **{name: kwargs[name] for name in names if name in kwargs}))

    @classmethod
    def run_model(
        cls, model: ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Load `model` and run it once."""
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node at the keyword `opset_version`, by default the newest.

        `inputs` is a dict, or a list with an entry for each input that is not omitted.
        """
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping) and len(inputs) != len(names):
            raise RunError(f"the node has {len(names)} input(s), but is given {len(inputs)}")
        feeds = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, type_proto(_type_of(x))) for name, x in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets, domain = dict(NEWEST_OPSETS), normal_domain(node.domain)
        opsets[domain] = kwargs.get("opset_version", opsets.get(domain, 1))
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return cls.run_model(
            helper.make_model(graph, opset_imports=imports), feeds, device, **kwargs
        )


def _type_of(feed: Any) -> ir.TensorType | ir.SequenceType:
    if isinstance(feed, list) and all(isinstance(item, np.ndarray) for item in feed):
        return ir.SequenceType(ir.TensorType(feed[0].dtype if feed else np.float32, None))
    array = np.asarray(feed)
    return ir.TensorType(ir.as_dtype(array.dtype), array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
