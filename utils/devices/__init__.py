"""What the hardware and this torch build can do together."""
