"""What the daemon can be asked to do: one file for each group of operations."""
