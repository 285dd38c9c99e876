"""What serve.py is made of. It needs the `serve` extra."""
