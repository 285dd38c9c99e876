"""The stages that take each frame with its detections: they count, write, draw and show."""
