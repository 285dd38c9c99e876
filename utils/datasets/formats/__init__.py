"""One file for each label format, which recognises, reads and perhaps writes it."""
