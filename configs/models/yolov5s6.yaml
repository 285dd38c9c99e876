# A layout that the weights of YOLOv5s6 (v6.0 and later) fit.
format: 2
depth_multiple: 0.33
width_multiple: 0.5
anchors:  # width and height pairs in pixels, for each level
  - [19, 27, 44, 40, 38, 94]
  - [96, 68, 86, 152, 180, 137]
  - [140, 301, 303, 264, 238, 542]
  - [436, 615, 739, 380, 925, 792]

backbone:
  - [-1, 1, Conv, [64, 6, 2]]  # 0
  - [-1, 1, Conv, [128, 3, 2]]  # 1
  - [-1, 3, C3, [128]]  # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]]  # 3
  - [-1, 6, C3, [256]]  # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]]  # 5
  - [-1, 9, C3, [512]]  # 6: stride 16
  - [-1, 1, Conv, [768, 3, 2]]  # 7
  - [-1, 3, C3, [768]]  # 8: stride 32
  - [-1, 1, Conv, [1024, 3, 2]]  # 9
  - [-1, 3, C3, [1024]]  # 10
  - [-1, 1, SPPF, [1024, 5]]  # 11: stride 64

head:
  - [-1, 1, Conv, [768, 1]]  # 12
  - [-1, 1, Upsample, [2]]  # 13
  - [[-1, 8], 1, Concat, []]  # 14
  - [-1, 3, C3, [768, false]]  # 15
  - [-1, 1, Conv, [512, 1]]  # 16
  - [-1, 1, Upsample, [2]]  # 17
  - [[-1, 6], 1, Concat, []]  # 18
  - [-1, 3, C3, [512, false]]  # 19
  - [-1, 1, Conv, [256, 1]]  # 20
  - [-1, 1, Upsample, [2]]  # 21
  - [[-1, 4], 1, Concat, []]  # 22
  - [-1, 3, C3, [256, false]]  # 23: stride 8
  - [-1, 1, Conv, [256, 3, 2]]  # 24
  - [[-1, 20], 1, Concat, []]  # 25
  - [-1, 3, C3, [512, false]]  # 26: stride 16
  - [-1, 1, Conv, [512, 3, 2]]  # 27
  - [[-1, 16], 1, Concat, []]  # 28
  - [-1, 3, C3, [768, false]]  # 29: stride 32
  - [-1, 1, Conv, [768, 3, 2]]  # 30
  - [[-1, 12], 1, Concat, []]  # 31
  - [-1, 3, C3, [1024, false]]  # 32: stride 64
  - [[23, 26, 29, 32], 1, Detect, [nc, anchors]]  # 33
