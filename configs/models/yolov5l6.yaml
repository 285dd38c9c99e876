# The layout of YOLOv5l6.
format: 2
base: yolov5s6
depth_multiple: 1.0
width_multiple: 1.0
