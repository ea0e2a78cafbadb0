"""`python -m streamminer` is the `streamminer` command."""

from streamminer.cli import main

if __name__ == "__main__":
    main(prog_name="streamminer")
