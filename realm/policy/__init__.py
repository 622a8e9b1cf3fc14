"""What a sandbox may see and do: the settings, and which paths and variables cross."""
