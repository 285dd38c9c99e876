"""Tables, plots and pictures for people."""
