# The layout of YOLOX-X.
format: 2
base: yolox_s
depth_multiple: 1.33
width_multiple: 1.25
