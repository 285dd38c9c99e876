# For masks, oriented boxes and keypoints, these stand between default.yaml and your own settings.
close_mosaic_share: 0.0  # ending without mosaic sets the shapes back
