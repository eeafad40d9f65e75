"""The process that `irfront` and `python -m irfront` start."""

import gc

from irfront import cli


def main() -> None:
    """Run the command in a process of its own."""
    gc.freeze()  # Taking the modules apart at exit takes as long as lowering a small model.
    cli.main()


if __name__ == "__main__":
    main()
