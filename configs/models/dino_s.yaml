# YOLOX-S, with the features of a frozen DINOv2 added into it: for a GPU. dino_n.yaml explains the keys.
format: 3
base: yolox_s

dino:
  weights: facebook/dinov2-small
  size: small
  blocks: [8, 12]
  patch: 16
  channels: 256
  add_to: [6, 9, 17, 20, 23]
