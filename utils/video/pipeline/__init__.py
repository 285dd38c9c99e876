"""From sources to frames with their objects: finding them, and following them."""
