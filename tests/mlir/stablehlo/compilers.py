"""XLA and IREE as backends: each takes a graph, and gives a function from feeds to results."""

from functools import cache

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options
from jax.extend.mlir import ir, refine_polymorphic_shapes
from jax.extend.mlir.dialects import func, stablehlo
from jax.interpreters import mlir

import irfront

jax.config.update("jax_enable_x64", True)


def xla(graph):
    """One module serves all feeds. It is refined and compiled for each set of sizes."""
    run = xla_module(irfront.to_stablehlo(graph))
    return lambda feeds: run(*arguments(graph, feeds))


def reusing(graph, compiled):
    """The backend `xla`, for which `graph` is compiled already."""
    return lambda other: compiled if other is graph else xla(other)


def arguments(graph, feeds):
    return [np.asarray(feeds[v.name]) for v in graph.inputs if v.name not in graph.defaults]


def xla_module(text):
    """A function from the arguments of `@main` to its results."""

    @cache
    def compiled(shapes):
        backend = get_backend("cpu")
        refined = refine_polymorphic_shapes(_with_static_main(text, shapes))
        return backend.compile_and_load(refined, backend.devices()[:1], get_compile_options(1, 1))

    def run(*arrays):
        executable = compiled(tuple(array.shape for array in arrays))
        return [np.asarray(y) for y in executable.execute(list(map(jax.device_put, arrays)))]

    return run


def _with_static_main(text, shapes):
    """The module's bytecode, with a `@main` that has these shapes and calls the old one."""
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        model = module.body.operations[0]
        ir.SymbolTable.set_symbol_name(model, "model")
        ir.SymbolTable.set_visibility(model, "private")
        declared = model.type.inputs
        static = [
            ir.RankedTensorType.get(shape, type_.element_type)
            for shape, type_ in zip(shapes, declared, strict=True)
        ]
        with ir.InsertionPoint(module.body):
            main = func.FuncOp("main", (static, model.type.results))
        with ir.InsertionPoint(main.add_entry_block()):
            operands = list(map(stablehlo.convert, declared, main.arguments))
            func.ReturnOp(func.CallOp(model, operands).results)
        return mlir.module_to_bytecode(module)


def iree(graph):
    """For static graphs only."""
    from iree import compiler, runtime

    binary = compiler.compile_str(
        irfront.to_stablehlo(graph),
        input_type="stablehlo",
        target_backends=["llvm-cpu"],
        extra_args=[
            "--iree-input-demote-i64-to-i32=false",
            "--iree-input-demote-f64-to-f32=false",
            "--iree-llvmcpu-target-cpu=host",
        ],
    )
    module = runtime.load_vm_flatbuffer(binary, driver="local-task")

    def run(feeds):
        results = module.main(*arguments(graph, feeds))
        return [np.array(y.to_host()) for y in (results if len(graph.outputs) > 1 else [results])]

    return run
