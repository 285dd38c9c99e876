"""Other programs that a run may also log to."""
