"""Opening, merging, checking and splitting data sets, and decoding their images."""
