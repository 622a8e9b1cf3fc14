"""`python -m realm` is the `realm` command."""

from realm.cli.entry import main

main()
