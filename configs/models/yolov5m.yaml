# The layout of YOLOv5m.
format: 2
base: yolov5s
depth_multiple: 0.67
width_multiple: 0.75
