# An ImageNet backbone from timm under the neck of Lookonce n. Any convolutional timm model can take its place.
format: 2

backbone:
  - [-1, 1, Timm, [resnet18.a1_in1k, hub]]  # 0: its weights come from `hub`, from a folder, or are `none`
  - [0, 1, Stage, [8]]  # 1
  - [0, 1, Stage, [16]]  # 2
  - [0, 1, Stage, [32]]  # 3

head:
  - [1, 1, Conv, [64, 1]]  # 4
  - [2, 1, Conv, [64, 1]]  # 5
  - [3, 1, Conv, [64, 1]]  # 6
  - [-1, 1, Upsample, [2]]  # 7
  - [[-1, 5], 1, Add, []]  # 8
  - [-1, 1, Conv, [64, 3]]  # 9
  - [-1, 1, Upsample, [2]]  # 10
  - [[-1, 4], 1, Add, []]  # 11
  - [-1, 1, Conv, [64, 3]]  # 12: stride 8
  - [9, 1, Conv, [64, 3]]  # 13: stride 16
  - [6, 1, Conv, [64, 3]]  # 14: stride 32
  - [[12, 13, 14], 1, Head, []]
