"""What the readers of all label formats share: finding files, checking labels, and the records that they give."""
