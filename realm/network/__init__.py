"""The way out of a sandbox to allowed hosts, and the way in to forwarded ports."""
