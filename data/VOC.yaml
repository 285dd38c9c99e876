# Pascal VOC: 20 classes, about 3 GB. It trains on trainval of 2007 and 2012, and validates on the test set of 2007.
# Everingham et al., "The PASCAL Visual Object Classes (VOC) Challenge", IJCV 88, 2010.

path: ../datasets/VOCdevkit  # where this does not exist, the data is downloaded into the cache folder
train: [VOC2007/ImageSets/Main/trainval.txt, VOC2012/ImageSets/Main/trainval.txt]
val: VOC2007/ImageSets/Main/test.txt
names: [aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, horse, motorbike, person,
  pottedplant, sheep, sofa, train, tvmonitor]

licence: the photos are under their Flickr terms
download:
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtrainval_06-Nov-2007.tar
    sha256: 7d8cd951101b0957ddfd7a530bdc8a94f06121cfc1e511bb5937e973020c7508
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/VOCtest_06-Nov-2007.tar
    sha256: 6836888e2e01dca84577a849d339fa4f73e1e4f135d312430c4856b5609b4892
  - url: https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar
    sha256: e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb
