"""One file per runtime. Each has a class that fits `Backend` in base.py, and a row in ../loading.py's table."""
