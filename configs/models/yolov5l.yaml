# The layout of YOLOv5l.
format: 2
base: yolov5s
depth_multiple: 1.0
width_multiple: 1.0
