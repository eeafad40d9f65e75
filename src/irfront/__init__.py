"""An ONNX front end for compilers: a typed graph IR, checked lowering and a NumPy interpreter."""

from importlib import import_module
from typing import TYPE_CHECKING

from irfront import display as display  # Registers how results look.
from irfront import ops, shapes
from irfront.analysis.cost import Cost, NodeCost, cost
from irfront.analysis.differences import Change, Diff, diff
from irfront.analysis.memory import Allocation, MemoryPlan, plan_memory
from irfront.analysis.networks import to_networkx
from irfront.errors import (
    Error,
    ExportError,
    FileError,
    ModelError,
    ModelWarning,
    NotApplicable,
    RuleError,
    RunError,
    UnknownNameError,
    UnsupportedError,
)
from irfront.interpreter import run
from irfront.ir.attributes import Attributes
from irfront.ir.builder import Builder
from irfront.ir.composite import Composite
from irfront.ir.data import TensorData
from irfront.ir.domain import register
from irfront.ir.graph import Graph, Metadata, Note
from irfront.ir.node import Node, Origin, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.traits import Family, Quantization, Trait
from irfront.ir.types import MapType, OptionalType, SequenceType, Shape, TensorType, Type
from irfront.mixed_precision import convert_types
from irfront.mlir.stablehlo.exporter import to_stablehlo
from irfront.mlir.tosa.exporter import to_tosa
from irfront.onnx.exporter.exporter import to_onnx
from irfront.onnx.importer.importer import load
from irfront.ops.opaque import RawGraph
from irfront.passes.channels_last import channels_last
from irfront.passes.editing.extraction import extract
from irfront.passes.editing.renaming import rename
from irfront.passes.editing.specialization import specialize
from irfront.passes.explicit.make_explicit import make_explicit
from irfront.passes.fusion.fuse import fuse
from irfront.passes.integer.to_integer import to_integer
from irfront.passes.lowering.keep import CORE, STANDARD, Keep
from irfront.passes.lowering.lowering import LoweringError, lower
from irfront.passes.partition.partitioning import Partition, partition
from irfront.passes.patterns import Match, Pattern
from irfront.passes.rewriter.remarks import Remark, Remarks, remarks
from irfront.passes.rewriter.rewriting import Rewriter, rewrite
from irfront.passes.rewriter.rules import Rule, formula, rule
from irfront.passes.simplify.simplify import simplify
from irfront.saving import save
from irfront.symbolic.dims import Dim, Size
from irfront.symbolic.requirements import Requirement
from irfront.verification.backend.verify_backend import verify_backend
from irfront.verification.blame import Departure
from irfront.verification.compare import Comparison, Deviation, compare
from irfront.verification.report import Report
from irfront.verification.reproducer import Reproducer
from irfront.verification.rules.report import RuleReport, RuleReproducer
from irfront.verification.rules.verify_rule import verify_rule
from irfront.verification.statistics import Statistics
from irfront.verification.trace import Trace, trace
from irfront.verification.trials import sample_feeds
from irfront.verification.verify import verify

if TYPE_CHECKING:
    from irfront.display.explorer.page import Explorer, explore
    from irfront.display.pictures.drawing import Drawing, draw
else:
    _LAZY = {
        **dict.fromkeys(["Drawing", "draw"], "irfront.display.pictures.drawing"),
        **dict.fromkeys(["Explorer", "explore"], "irfront.display.explorer.page"),
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'irfront' has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]


__all__ = [
    "CORE",
    "STANDARD",
    "Allocation",
    "Attributes",
    "Builder",
    "Change",
    "Comparison",
    "Composite",
    "Cost",
    "Departure",
    "Deviation",
    "Diff",
    "Dim",
    "Drawing",
    "Error",
    "Explorer",
    "ExportError",
    "Family",
    "FileError",
    "Graph",
    "Keep",
    "LoweringError",
    "MapType",
    "Match",
    "MemoryPlan",
    "Metadata",
    "ModelError",
    "ModelWarning",
    "Node",
    "NodeCost",
    "NotApplicable",
    "Note",
    "Op",
    "OptionalType",
    "Origin",
    "Partition",
    "Pattern",
    "Quantization",
    "RawGraph",
    "Remark",
    "Remarks",
    "Report",
    "Reproducer",
    "Requirement",
    "Rewriter",
    "Rule",
    "RuleError",
    "RuleReport",
    "RuleReproducer",
    "RunError",
    "SequenceType",
    "Shape",
    "Size",
    "Statistics",
    "TensorData",
    "TensorType",
    "Term",
    "Trace",
    "Trait",
    "Type",
    "UnknownNameError",
    "UnsupportedError",
    "Value",
    "channels_last",
    "compare",
    "convert_types",
    "cost",
    "diff",
    "draw",
    "explore",
    "extract",
    "formula",
    "fuse",
    "load",
    "lower",
    "make_explicit",
    "ops",
    "partition",
    "plan_memory",
    "register",
    "remarks",
    "rename",
    "rewrite",
    "rule",
    "run",
    "sample_feeds",
    "save",
    "shapes",
    "simplify",
    "specialize",
    "to_integer",
    "to_networkx",
    "to_onnx",
    "to_stablehlo",
    "to_tosa",
    "trace",
    "verify",
    "verify_backend",
    "verify_rule",
]
