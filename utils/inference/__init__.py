"""The predictor, with letterbox, NMS and tiles. Only a back end may need torch."""
