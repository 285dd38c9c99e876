"""Each runtime itself is asked how many threads it was given."""

import cv2
import pytest
import torch
from helpers import SAMPLE, same_boxes

import lookonce
from utils.devices import description
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS

THREADS_OF = {
    "torch": lambda _: torch.get_num_threads(),
    "opencv": lambda _: cv2.getNumThreads(),
    "onnxruntime": lambda backend: backend._model.get_session_options().intra_op_num_threads,
    "openvino": lambda backend: backend._request.get_compiled_model().get_property("INFERENCE_NUM_THREADS"),
}


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(description, "usable_cores", lambda: 3)
    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(3)
    cv2.setNumThreads(3)
    yield
    torch.set_num_threads(before[0])
    cv2.setNumThreads(before[1])


@pytest.mark.parametrize("backend", THREADS_OF)
def test_the_runtime_gets_the_count(backend, demo_onnx):
    weights = DEMO_WEIGHTS if backend == "torch" else demo_onnx
    detector = lookonce.load(weights, backend=backend, device="cpu", threads=1, square=True)
    assert THREADS_OF[backend](detector._predictor.backend) == cv2.getNumThreads() == detector.device.threads == 1
    assert same_boxes(detector(SAMPLE), lookonce.load(demo_onnx)(SAMPLE), pixels=0.1)


@pytest.mark.parametrize("threads", [None, 1000])
def test_there_is_at_most_one_for_each_core(threads, demo_onnx):
    assert THREADS_OF["onnxruntime"](lookonce.load(demo_onnx, threads=threads)._predictor.backend) == 3


@pytest.mark.parametrize("threads", [0, -1, 1.5, "many"])
def test_a_count_that_is_none_is_refused(threads, demo_onnx):
    with pytest.raises(InputError, match="threads"):
        lookonce.load(demo_onnx, threads=threads)
