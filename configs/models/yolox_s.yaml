# The layout of YOLOX-S (Ge et al., arXiv 2107.08430). `--weights yolox_s` brings its COCO weights.
format: 2
depth_multiple: 0.33
width_multiple: 0.5

backbone:
  - [-1, 1, Focus, [64, 3]]  # 0
  - [-1, 1, Conv, [128, 3, 2]]  # 1
  - [-1, 3, C3, [128]]  # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]]  # 3
  - [-1, 9, C3, [256]]  # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]  # 5
  - [-1, 9, C3, [512]]  # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]]  # 7
  - [-1, 1, SPP, [1024, [5, 9, 13]]]  # 8
  - [-1, 3, C3, [1024, false]]  # 9: stride 32

head:
  - [-1, 1, Conv, [512, 1]]  # 10
  - [-1, 1, Upsample, [2]]  # 11
  - [[-1, 6], 1, Concat, []]  # 12
  - [-1, 3, C3, [512, false]]  # 13
  - [-1, 1, Conv, [256, 1]]  # 14
  - [-1, 1, Upsample, [2]]  # 15
  - [[-1, 4], 1, Concat, []]  # 16
  - [-1, 3, C3, [256, false]]  # 17: stride 8
  - [-1, 1, Conv, [256, 3, 2]]  # 18
  - [[-1, 14], 1, Concat, []]  # 19
  - [-1, 3, C3, [512, false]]  # 20: stride 16
  - [-1, 1, Conv, [512, 3, 2]]  # 21
  - [[-1, 10], 1, Concat, []]  # 22
  - [-1, 3, C3, [1024, false]]  # 23: stride 32
  - [[17, 20, 23], 1, YoloxHead, [256]]  # 24
