"""`python -m materializer`."""

from materializer.cli import main

main()
