"""From photos to labels: the page, its store, and the data set that it writes."""
