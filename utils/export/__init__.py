"""Write a model for other runtimes, and check that it still gives the same boxes."""
