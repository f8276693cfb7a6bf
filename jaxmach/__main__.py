"""`python -m jaxmach` is the `jaxmach` command."""

from jaxmach.cli import main

main()
