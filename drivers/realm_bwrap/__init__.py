"""The default sandbox driver: one long-lived bubblewrap sandbox for each workspace."""
