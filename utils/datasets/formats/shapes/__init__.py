"""What the shapes in label files mean: each format's encoding of masks and points, and YOLO's rows."""
