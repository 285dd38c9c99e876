"""Sources of images and video, and the stages that take each frame with its detections."""
