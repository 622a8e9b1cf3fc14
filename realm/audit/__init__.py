"""The audit log: hash-chained JSON lines, one log for each workspace."""
