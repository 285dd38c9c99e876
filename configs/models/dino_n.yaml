# YOLOX-Nano, with the features of a frozen DINOv2 added into it. `--weights dino_n` brings the weights of both.
format: 4
base: yolox_nano

dino:
  weights: facebook/dinov2-small  # a name on the Hugging Face hub, or a folder with its model.safetensors
  size: small  # small, base or large: must be that of the weights
  blocks: [8, 12]  # the features are the tokens after these blocks, counted from 1
  learnt_blocks: 0  # so many of the last blocks learn too; for a GPU, as DINOv2 then runs in every step
  patch: 20  # side of the square of image pixels that becomes one token
  channels: 128  # of the learnt map that is made from the features
  add_to: [6, 9, 17, 20, 23]  # the layers to whose outputs that map is added
