"""What exists only for YOLOv5's users: its flags, its results and its hub model."""
