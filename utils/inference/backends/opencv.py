"""Run an ONNX export with OpenCV's DNN module."""

import threading
from pathlib import Path

import cv2
import numpy as np

from utils.core.files import read_bytes
from utils.core.geometry.boxes import Floats
from utils.devices.description import DeviceInfo
from utils.devices.driver import driver_facts
from utils.devices.runtimes import opencv_cuda_flags, opencv_has_cuda, opencv_heeds_target
from utils.errors import InputError
from utils.inference.backends.exported import ExportedBackend
from utils.inference.backends.metadata import onnx_card

TARGETS = {"cpu": "CPU", "gpu": "CUDA", "opencl": "OPENCL"}


class OpenCvBackend(ExportedBackend):
    name = "opencv"

    def __init__(self, path: Path, device: DeviceInfo) -> None:
        self.card = onnx_card(path)
        if self.card.nms or not self.card.size or self.card.precision != "fp32":
            raise InputError(f"{path}: OpenCV needs an export made without --dynamic, --nms, --half and --int8.")
        if device.device_type == "auto":
            device = device.chosen("gpu" if opencv_has_cuda() and opencv_heeds_target() else "cpu")
        self.device = device
        backend, target = self._backend_and_target()
        classic = (cv2.dnn.ENGINE_CLASSIC,) if hasattr(cv2.dnn, "ENGINE_CLASSIC") else ()
        if target != cv2.dnn.DNN_TARGET_CPU and not opencv_heeds_target():
            raise self.device.refusal(
                self.name, f"{cv2.__version__} may use the CPU whatever it is told. Use 4.x or 5.0."
            )
        self._path = path
        self._lock = threading.Lock()
        try:
            content = np.frombuffer(read_bytes(path), np.uint8)  # by its path, it fails on some names under Windows
            self._net = cv2.dnn.readNetFromONNX(content, *classic)
            if target != cv2.dnn.DNN_TARGET_CPU:
                self._net.setPreferableBackend(backend)
                self._net.setPreferableTarget(target)
        except cv2.error as error:
            raise self.unreadable(path, error) from None

    def run(self, batch: Floats) -> list[Floats]:
        with self._lock:
            try:
                if self.device.device_type == "gpu":
                    cv2.cuda.setDevice(self.device.device_id)  # it is kept per thread
                self._net.setInput(batch)
                names = sorted(self._net.getUnconnectedOutLayersNames())
                return [np.array(output, np.float32) for output in self._net.forward(names)]
            except cv2.error as error:
                if self.device.device_type != "cpu":
                    raise self.failed(error) from None
                raise self.unreadable(self._path, error) from None

    def _backend_and_target(self) -> tuple[int, int]:
        device, kind = self.device, self.device.device_type
        if kind not in TARGETS:
            raise device.refusal(self.name, "it takes --device cpu, a GPU id, or opencl. TensorRT needs onnxruntime.")
        backend = cv2.dnn.DNN_BACKEND_CUDA if kind == "gpu" else cv2.dnn.DNN_BACKEND_OPENCV
        precision = "_FP16" if device.enable_fp16 else ""
        target = getattr(cv2.dnn, f"DNN_TARGET_{TARGETS[kind]}{precision}")
        if kind == "gpu" and not opencv_has_cuda():
            flags = opencv_cuda_flags(driver_facts().get("driver_gpus", ()))
            raise device.refusal(
                self.name,
                "this build has no CUDA, as none from pip has, or it sees no GPU. Use --device cpu, or build "
                f"OpenCV 4.x or 5.0 with opencv_contrib and the CMake flags: {flags}",
            )
        if kind == "gpu" and device.device_id >= cv2.cuda.getCudaEnabledDeviceCount():
            raise device.refusal(self.name, f"it sees {cv2.cuda.getCudaEnabledDeviceCount()} GPUs. Use a lower id.")
        if kind == "opencl" and device.device_id:
            raise device.refusal(self.name, f"set OPENCV_OPENCL_DEVICE=:GPU:{device.device_id}, and leave the id out.")
        if target not in cv2.dnn.getAvailableTargets(backend):
            if kind == "opencl":
                reason = "it finds no Intel GPU with an OpenCL driver. Install intel-opencl-icd, or use --device cpu."
            else:
                reason = "it has no FP16 there. Leave out --half."
            raise device.refusal(self.name, reason)
        return backend, target
