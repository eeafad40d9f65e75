"""`python -m irfront`."""

from irfront.cli import main

main()
