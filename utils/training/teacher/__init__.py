"""Learning from unlabelled images too, by the detections of a more accurate model."""
