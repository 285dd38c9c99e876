"""Everything under the commands, one subject to a file or folder."""
