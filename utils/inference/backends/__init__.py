"""One file per runtime. Each has a class that fits `Backend` in predict.py."""
