"""Readers of other trainers' checkpoints. Each gives one of ours, and runs none of the file's code."""
