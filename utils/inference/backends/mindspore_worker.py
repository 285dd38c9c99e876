"""Runs in MindSpore Lite's own Python 3.7, never in ours.

    python mindspore_worker.py convert ONNX OUTPUT_STEM
    python mindspore_worker.py serve MINDIR cpu|gpu DEVICE_ID PRECISION_MODE THREADS

An answer is a line with its length and then its bytes. The first is empty; each later one is the output for one input.
"""

import os
import sys
from typing import Any, BinaryIO


def answer(stream: BinaryIO, content: bytes) -> None:
    stream.write(b"%d\n" % len(content) + content)
    stream.flush()


def convert(lite: Any, stream: BinaryIO, source: str, stem: str) -> None:
    converter = lite.Converter()
    converter.save_type = lite.ModelType.MINDIR
    converter.convert(lite.FmkType.ONNX, source, stem)
    answer(stream, b"")


def serve(
    lite: Any, stream: BinaryIO, path: str, target: str, device_id: str, precision_mode: str, threads: str
) -> None:
    import numpy as np

    context = lite.Context()
    context.target = [target]
    getattr(context, target).precision_mode = precision_mode
    if int(threads):  # 0 leaves it the choice
        context.cpu.thread_num = int(threads)
    if target == "gpu":
        context.gpu.device_id = int(device_id)
    model = lite.Model()
    model.build_from_file(path, lite.ModelType.MINDIR, context)
    inputs = model.get_inputs()
    answer(stream, b"")
    for content in iter(lambda: sys.stdin.buffer.read(inputs[0].data_size), b""):
        inputs[0].set_data_from_numpy(np.frombuffer(content, np.float32).reshape(inputs[0].shape))
        answer(stream, model.predict(inputs)[0].get_data_to_numpy().tobytes())


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the library prints to stdout
    try:
        import mindspore_lite
    except ImportError:
        sys.exit(3)
    (convert if sys.argv[1] == "convert" else serve)(mindspore_lite, answers, *sys.argv[2:])
