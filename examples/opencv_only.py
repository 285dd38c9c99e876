"""Run an export with OpenCV and NumPy alone. Copy this file into your own program.

python export.py --weights runs/train/exp
python examples/opencv_only.py runs/train/exp/weights/best.onnx photo.jpg

It prints: class x1 y1 x2 y2 confidence.
"""

import re
import sys
from pathlib import Path

import cv2
import numpy as np

model_path, image_path = sys.argv[1:]
# The input's size is in the file's metadata, which OpenCV does not read.
rows, columns = map(int, re.findall(rb"imgsz..\[(\d+), (\d+)\]", Path(model_path).read_bytes(), re.DOTALL)[-1])
image = cv2.imread(image_path)
if image is None:
    sys.exit(f"{image_path}: cannot be read as an image.")

scale = min(rows / image.shape[0], columns / image.shape[1])
fitted = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
canvas = np.full((rows, columns, 3), 114, np.uint8)
canvas[: fitted.shape[0], : fitted.shape[1]] = fitted

net = cv2.dnn.readNetFromONNX(model_path)
net.setInput(cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True))
cells = net.forward()[0]  # (cells, 5 + classes): centre, size, objectness, classes

classes, scores = cells[:, 5:].argmax(axis=1), cells[:, 4] * cells[:, 5:].max(axis=1)
boxes = np.hstack([cells[:, :2] - cells[:, 2:4] / 2, cells[:, 2:4]]) / scale  # left, top, width, height
for index in cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0.25, 0.45):
    left, top, width, height = boxes[index]
    print(f"{classes[index]} {left:.1f} {top:.1f} {left + width:.1f} {top + height:.1f} {scores[index]:.3f}")
