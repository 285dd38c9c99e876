# Lookonce n. The four sizes differ only in the two multiples. docs/models.md explains the modules.
# Narrow and dense: a dense 3x3 has 7.5 times the weights of a separable one, for 2 to 3 times the time.
format: 1
activation: SiLU
depth_multiple: 0.33  # scales every repeat count above 1
width_multiple: 0.25  # scales every channel count

# [from, repeats, module, arguments]. `from` is a layer's number, or -1 for the layer before.
backbone:
  - [-1, 1, Conv, [64, 3, 2]]  # 0
  - [-1, 1, Conv, [128, 3, 2]]  # 1: stride 4
  - [-1, 1, Conv, [192, 3, 2]]  # 2
  - [-1, 3, Residual, []]  # 3: stride 8
  - [-1, 1, Conv, [256, 3, 2]]  # 4
  - [-1, 4, Residual, []]  # 5: stride 16
  - [-1, 1, Conv, [384, 3, 2]]  # 6
  - [-1, 3, Residual, []]  # 7
  - [-1, 1, SPPF, [384, 5]]  # 8: stride 32

head:
  - [-1, 1, Conv, [256, 1]]  # 9
  - [-1, 1, Upsample, [2]]  # 10
  - [[-1, 5], 1, Add, []]  # 11
  - [-1, 1, Conv, [256, 3]]  # 12
  - [-1, 1, Conv, [192, 1]]  # 13
  - [-1, 1, Upsample, [2]]  # 14
  - [[-1, 3], 1, Add, []]  # 15
  - [-1, 2, Conv, [192, 3]]  # 16: stride 8, for small objects
  - [12, 2, Conv, [256, 3]]  # 17: stride 16
  - [9, 2, Conv, [256, 3]]  # 18: stride 32, for large objects
  - [[16, 17, 18], 1, Head, []]
