"""What `lookonce.load` gives."""
