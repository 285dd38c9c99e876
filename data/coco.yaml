# COCO 2017: 80 classes, 20 GB, and as much again while it is unpacked. Labels by the COCO Consortium.
# https://cocodataset.org

path: ../datasets/coco  # where this does not exist, the data is downloaded into the cache folder
train: annotations/instances_train2017.json
val: annotations/instances_val2017.json

licence: CC BY 4.0 for the labels; the photos are under their Flickr terms
download:
  - url: http://images.cocodataset.org/annotations/annotations_trainval2017.zip
    sha256: 113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268
  - url: http://images.cocodataset.org/zips/val2017.zip
    sha256: 4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05
  - url: http://images.cocodataset.org/zips/train2017.zip
    sha256: 69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929
