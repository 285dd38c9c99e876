"""Matching detections to labels, average precision, and the kinds of error."""
