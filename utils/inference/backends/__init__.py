"""One file per runtime. Each has a class that fits `Backend` in base.py, and an entry in ../loading.py's table."""
