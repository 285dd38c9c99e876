"""Augmentation, batches, and feeding them to a device."""
