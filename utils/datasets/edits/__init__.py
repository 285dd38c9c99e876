"""Changes that are laid over a data set in memory: classes renamed, and labels fixed. Its files stay as they are."""
