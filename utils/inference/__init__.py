"""Sources, letterbox, back ends, NMS and writers. Only a back end may need torch."""
