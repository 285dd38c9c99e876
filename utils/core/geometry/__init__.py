"""Boxes, masks, oriented boxes and keypoints in NumPy: how they move, and how they overlap."""
