# The layout of YOLOX-Tiny.
format: 2
base: yolox_s
depth_multiple: 0.33
width_multiple: 0.375
