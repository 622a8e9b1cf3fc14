"""git's own files, read without running git."""
