# The layout of YOLOX-Nano.
format: 2
base: yolox_s
depth_multiple: 0.33
width_multiple: 0.25
separable: true
