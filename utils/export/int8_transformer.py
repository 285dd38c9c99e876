"""8-bit linear layers for a frozen encoder, by ONNX Runtime's quantizer.

A token's range differs much between images, so it is measured at run time, and nothing is calibrated.
"""

import logging
import tempfile
from pathlib import Path

import onnx

from utils.core.extras import import_onnxruntime


def quantize_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logging.root.addFilter(is_error)  # it advises a preprocessing step that our graphs have had
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "quantized.onnx")
            # Weights of 7 bits: with all 8, the sums overflow on a CPU that has no VNNI.
            quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
            return onnx.load(path)
    finally:
        logging.root.removeFilter(is_error)
