"""The rules on secrets, protected paths, hosts and variables. They read no file."""
