"""What offers boxes and chooses pictures, and learns as the user works."""
