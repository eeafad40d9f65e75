"""Makes models with ONNX Runtime's own tools. Each function reads `source` and writes `file`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import onnxruntime


def optimised(source, file, level="ORT_ENABLE_EXTENDED"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(file)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def fused_bert(source, file):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", 12, 384).save_model_to_file(str(file))


def four_bit_blocks(source, file):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def four_bit_codes(source, file):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, block_size=64)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def calibrated(source, file, feeds, form):
    """Static int8 quantisation in the `form` "QDQ" or "QOperator"."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    with tempfile.TemporaryDirectory() as folder:
        folded = Path(folder) / "folded.onnx"
        optimised(source, folded, "ORT_ENABLE_BASIC")  # folds batch normalisation
        quantization.quantize_static(
            folded,
            file,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            per_channel=form == "QDQ",
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def decoder(source, file, precision, *options):
    """A language model from the folder `source`, by the builder of onnxruntime-genai."""
    with tempfile.TemporaryDirectory() as folder:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        places = ["-i", source, "-o", file.parent, "-c", folder]
        extra = ["--extra_options", "hf_token=false", f"filename={file.name}", *options]
        subprocess.run([*builder, *places, "-p", precision, "-e", "cpu", *extra], check=True)
