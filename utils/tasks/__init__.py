"""All that depends on the kind of shape: targets, losses, decoding, similarity and drawing."""
