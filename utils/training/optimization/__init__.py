"""The optimizer, the averaged weights, and what fine-tuning changes about them."""
