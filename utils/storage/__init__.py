"""What Lookonce stores: checkpoints, an export's metadata, run folders and caches."""
