# The layout of YOLOX-M.
format: 2
base: yolox_s
depth_multiple: 0.67
width_multiple: 0.75
