"""Running a step on one device or several: the launcher, wrappers, memory and CUDA graphs."""
