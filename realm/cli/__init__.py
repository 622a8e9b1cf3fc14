"""The `realm` command: click commands and rendering, over the SDK."""
