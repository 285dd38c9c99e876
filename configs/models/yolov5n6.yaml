# The layout of YOLOv5n6.
format: 2
base: yolov5s6
depth_multiple: 0.33
width_multiple: 0.25
