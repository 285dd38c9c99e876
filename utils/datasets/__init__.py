"""One reader per format -> records -> cache -> augmentation -> batches."""
