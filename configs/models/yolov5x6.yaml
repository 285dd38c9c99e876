# The layout of YOLOv5x6.
format: 2
base: yolov5s6
depth_multiple: 1.33
width_multiple: 1.25
