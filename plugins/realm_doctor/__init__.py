"""The doctor checks that apply whichever driver is in use."""
