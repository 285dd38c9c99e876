# The layout of YOLOv5n.
format: 2
base: yolov5s
depth_multiple: 0.33
width_multiple: 0.25
