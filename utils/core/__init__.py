"""What every package shares: an image's objects, geometry, images, files and messages."""
