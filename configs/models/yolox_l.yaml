# The layout of YOLOX-L.
format: 2
base: yolox_s
depth_multiple: 1.0
width_multiple: 1.0
