"""Run an export with OpenCV and NumPy alone. Copy this file into your own program.

python export.py --weights runs/train/exp
python examples/opencv_only.py runs/train/exp/weights/best.onnx photo.jpg

It prints the boxes of `detect.py --conf auto --refine false`, one to a line: class x1 y1 x2 y2 confidence.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

CONF_THRES = 0.25  # for a class that has no stored threshold
IOU_THRES = 0.45
MAX_DET = 1000


def read_metadata(model_path: str) -> dict[str, Any]:
    """OpenCV does not read an ONNX file's metadata. Ours is JSON, after the key `lookonce` and the JSON's length."""
    found = re.search(rb'lookonce\x12[\x80-\xff]*[\x00-\x7f](\{"[ -~]*)', Path(model_path).read_bytes())
    if not found:
        sys.exit(f"{model_path}: is not an ONNX file from export.py.")
    metadata = json.JSONDecoder().raw_decode(found[1].decode())[0]
    if metadata["nms"] or not metadata["size"] or metadata["precision"] != "fp32":
        sys.exit(f"{model_path}: OpenCV needs an export made without --dynamic, --nms, --half and --int8.")
    if metadata.get("task", {"name": "boxes"})["name"] != "boxes":
        sys.exit(
            f"{model_path}: predicts {metadata['task']['name']}, and this example only boxes. Use detect.py --dnn."
        )
    if str(metadata["settings"].get("tile")).lower() not in ("none", "false", "0", "0.0"):
        sys.exit(f"{model_path}: was trained on tiles, which this example does not cut. Use detect.py --dnn.")
    return metadata


def to_eight_bits(image: np.ndarray, metadata: dict[str, Any]) -> np.ndarray:
    """A 12-bit or a thermal image, by the range of values that the model was trained with."""
    value_range = metadata["preprocessing"].get("value_range", (0, 65536))
    if value_range is None:
        sys.exit(f"The model has no fixed range for images of {image.dtype}. Give 8 bits, or use detect.py --dnn.")
    low, high = value_range
    levels = (image.astype(np.float32) - low) * (256 / (high - low))
    return np.nan_to_num(levels).clip(0, 255).astype(np.uint8)


def scale_to(image: np.ndarray, long_side: int) -> np.ndarray:
    height, width = image.shape[:2]
    ratio = long_side / max(height, width)
    size = max(round(width * ratio), 1), max(round(height * ratio), 1)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if ratio < 1 else cv2.INTER_LINEAR)


def letterbox(image: np.ndarray, metadata: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The network's input, and the image's (x, y) shift and scale in it."""
    input_width, input_height = metadata["size"]
    scaled = scale_to(image, metadata["imgsz"])
    height, width = scaled.shape[:2]
    if width > input_width or height > input_height:  # an input that is not square
        long_side = max(width, height)
        scaled = scale_to(scaled, min(input_width * long_side // width, input_height * long_side // height))
        height, width = scaled.shape[:2]

    shift = np.zeros(2)
    if metadata["preprocessing"]["anchor"] == "center":  # weights from YOLOv5
        shift = np.array([input_width - width, input_height - height]) / 2
    left, top = shift.astype(int)
    canvas = np.full((input_height, input_width, 3), metadata["preprocessing"]["pad_value"], np.uint8)
    canvas[top : top + height, left : left + width] = scaled
    return canvas, shift, np.array([width / image.shape[1], height / image.shape[0]])


def detect(net: cv2.dnn.Net, metadata: dict[str, Any], image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A BGR image -> (N,) classes, (N, 4) corners in its pixels and (N,) confidences, the most confident first."""
    canvas, shift, scale = letterbox(image, metadata)
    net.setInput(cv2.dnn.blobFromImages([canvas] * metadata["batch_size"], 1 / 255, swapRB=True))
    output = net.forward()[0]
    if metadata["layout"] == "yolov8":
        cells = output.T  # (cells, 4 + classes): centre, size, scores
        scores = cells[:, 4:]
    else:
        cells = output  # (cells, 5 + classes): centre, size, objectness, classes
        scores = cells[:, 4:5] * cells[:, 5:]
    classes, confidences = scores.argmax(axis=1), scores.max(axis=1)

    image_size = image.shape[1], image.shape[0]
    centers, sides = (cells[:, :2] - shift) / scale, cells[:, 2:4] / scale
    top_left = np.clip(centers - sides / 2, 0, image_size)
    bottom_right = np.clip(centers + sides / 2, 0, image_size)

    # This runs the detector alone, which has its own thresholds where a model has a second look.
    stored = (metadata.get("second_look") or {}).get("thresholds_without", metadata["thresholds"])
    thresholds = np.array([stored.get(name, CONF_THRES) for name in metadata["names"]])
    candidates = np.flatnonzero((confidences > thresholds[classes]) & (bottom_right > top_left).all(axis=1))
    boxes_xywh = np.hstack([top_left, bottom_right - top_left])
    survivors = cv2.dnn.NMSBoxesBatched(
        boxes_xywh[candidates].tolist(), confidences[candidates].tolist(), classes[candidates].tolist(), 0, IOU_THRES
    )
    max_det = max(MAX_DET, metadata["settings"].get("val", {}).get("max_det") or 0)  # more, if trained on crowds
    kept = candidates[list(survivors)[:max_det]]
    boxes_xyxy = np.hstack([top_left, bottom_right])[kept]
    if metadata["preprocessing"]["anchor"] == "center":
        boxes_xyxy = boxes_xyxy.round()  # as YOLOv5 does
    return classes[kept], boxes_xyxy, confidences[kept]


def main(model_path: str, image_path: str) -> None:
    for path in (model_path, image_path):
        if not Path(path).is_file():
            sys.exit(f"{path}: no such file.")
    metadata = read_metadata(model_path)
    image = cv2.imread(image_path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if image is None:
        sys.exit(f"{image_path}: cannot be read as an image.")
    if image.dtype != np.uint8:
        image = to_eight_bits(image, metadata)
    net = cv2.dnn.readNetFromONNX(np.fromfile(model_path, np.uint8))
    for class_id, (x1, y1, x2, y2), confidence in zip(*detect(net, metadata, image), strict=True):
        print(f"{class_id} {x1:.1f} {y1:.1f} {x2:.1f} {y2:.1f} {confidence:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
