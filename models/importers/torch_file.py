"""Read what torch.save wrote, without running it.

A pickle calls whatever it names. Here each allowed name stands for an inert record, and any other name is refused.
"""

import pickle
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from pickletools import genops
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from models.arguments import ACTIVATION_NAMES
from utils.errors import InputError

MAX_BYTES = 4 << 30  # unpacked; YOLOv5x6 with its optimizer takes 1.1 GB
DTYPES = {
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}
ALLOWED_NAMES: dict[str, tuple[str, ...]] = {
    "models.yolo": ("Model", "DetectionModel", "Detect"),
    "models.common": ("Conv", "C3", "Bottleneck", "SPPF", "SPP", "Focus", "Concat"),
    "torch.nn.modules.container": ("Sequential", "ModuleList"),
    "torch.nn.modules.conv": ("Conv2d",),
    "torch.nn.modules.batchnorm": ("BatchNorm2d", "SyncBatchNorm"),
    "torch.nn.modules.activation": ACTIVATION_NAMES,
    "torch.nn.modules.linear": ("Identity",),
    "torch.nn.modules.pooling": ("MaxPool2d",),
    "torch.nn.modules.upsampling": ("Upsample",),
    "torch._utils": ("_rebuild_tensor_v2", "_rebuild_parameter"),
    "torch": tuple(DTYPES),
    "numpy": ("ndarray", "dtype"),
    "_codecs": ("encode",),
    **dict.fromkeys(("__builtin__", "builtins"), ("set",)),
    **dict.fromkeys(("numpy.core.multiarray", "numpy._core.multiarray"), ("_reconstruct", "scalar")),
    **dict.fromkeys(("pathlib", "pathlib._local"), ("PosixPath", "WindowsPath")),
}
# By how a pickled name starts.
OTHER_FAMILIES = {
    "ultralytics.": "an Ultralytics model (YOLOv8, YOLO11, or an anchor-free YOLOv5u)",
    "models.yolo.Segment": "a YOLOv5 segmentation model",
    "models.common.Proto": "a YOLOv5 segmentation model",
    "models.yolo.ClassificationModel": "a YOLOv5 classification model",
    "models.common.BottleneckCSP": "a YOLOv5 model from before v4.0",
    "models.common.": "a YOLO model with a block that plain YOLOv5 lacks",
    "models.yolo.": "a YOLO model with a head that plain YOLOv5 lacks",
    "__torch__": "a TorchScript export",
}
ADVICE = "Lookonce reads the detection checkpoints of YOLOv5 (v5.0 and later) and of YOLOX."


class Inert:
    """Stands for an object or a call. It only keeps what the pickle hands it."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def kind(self) -> str:
        return type(self).__name__


class TorchFile(pickle.Unpickler):
    def __init__(self, path: Path, archive: ZipFile) -> None:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path}: unpacks to over {MAX_BYTES >> 30} GB, too large for a checkpoint. {ADVICE}")
        (name,) = [name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"]
        content = archive.read(name)
        # The unpickler makes room for any index that it meets, so one flipped bit could cost gigabytes.
        for opcode, memo_index, _ in genops(content):
            if opcode.name == "LONG_BINPUT" and (memo_index or 0) > len(content):
                raise ValueError("a memo index is out of range")
        super().__init__(BytesIO(content))
        self.path = path
        self._archive = archive
        self._folder = name.removesuffix(".pkl")

    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if name in ALLOWED_NAMES.get(module, ()):
            return type(name, (Inert,), {})  # a new class each time, since a pickle can set attributes on it
        full_name = f"{module}.{name}"
        for prefix, family in OTHER_FAMILIES.items():
            if full_name.startswith(prefix):
                raise InputError(f"{self.path}: is {family}: it names {full_name[:80]!r}. {ADVICE}")
        raise InputError(
            f"{self.path}: is refused, because it names {full_name[:80]!r}, which could run code. "
            f"Nothing was run. {ADVICE}"
        )

    def persistent_load(self, identifier: Any) -> Any:
        return identifier

    def tensor(self, record: Inert) -> Tensor:
        """The tensor or parameter that a record stands for. Floats come as fp32."""
        if record.kind == "_rebuild_parameter":
            record = record.arguments[0]
        (_, storage_class, key, _, _), offset, size, stride, *_ = record.arguments
        content = bytearray(self._archive.read(f"{self._folder}/{key}"))
        storage = torch.frombuffer(content, dtype=DTYPES[storage_class.__name__])
        view = storage.as_strided(size, stride, offset)
        if view.numel() > len(storage):
            raise ValueError("a tensor is larger than its storage")
        return view.to(torch.float32 if view.is_floating_point() else view.dtype, copy=True)


@contextmanager
def open_torch_file(path: Path) -> Iterator[TorchFile]:
    """Any error inside the block is reported as a fault of the file, since its content can be anything."""
    try:
        with ZipFile(path) as archive:
            yield TorchFile(path, archive)
    except (InputError, PermissionError):
        raise
    except BadZipFile:
        raise InputError(f"{path}: is cut off or damaged. Copy or download it again.") from None
    except Exception:
        raise InputError(f"{path}: is damaged, or not a checkpoint of a known kind. {ADVICE}") from None
