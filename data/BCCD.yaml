# Blood cells under a microscope: 3 classes, in Pascal VOC's format. Data and labels by cosmicad and akshaylamba.
# https://github.com/Shenggan/BCCD_Dataset

path: ../datasets/BCCD  # where this does not exist, the data is downloaded into the cache folder
names: [Platelets, RBC, WBC]

licence: MIT
# GitHub packs this commit on request, so the archive has no lasting checksum.
download: https://github.com/Shenggan/BCCD_Dataset/archive/d272fb1.zip
