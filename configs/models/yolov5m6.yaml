# The layout of YOLOv5m6.
format: 2
base: yolov5s6
depth_multiple: 0.67
width_multiple: 0.75
