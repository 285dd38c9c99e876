# The layout of YOLOv5x.
format: 2
base: yolov5s
depth_multiple: 1.33
width_multiple: 1.25
