"""Network blocks, heads and the builder that turns a layer list into a detector."""
