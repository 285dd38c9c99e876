"""Training the second look, once the detector has finished."""
