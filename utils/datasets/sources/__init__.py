"""Archives and downloads, turned into folders that a format can read."""
