"""Sources of images and video, and the threads that read their frames."""
