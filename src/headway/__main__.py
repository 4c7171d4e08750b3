"""The `headway` command, and `python -m headway`."""

import atexit
import gc
import sys

_INTERRUPTED = 130


def main() -> None:
    gc.set_threshold(50_000)  # Imports and large tables make many objects, and little garbage.
    atexit.register(gc.freeze)  # Python would else take every module apart, only to exit.
    try:
        if sys.argv[1:2] == ["slurm"] and "".join(sys.argv[2:3]).isalpha():
            from headway_slurm.__main__ import main as slurm  # This is quicker without click.

            sys.exit(slurm(sys.argv[2:]))
        from headway import cli
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    cli.main()


if __name__ == "__main__":
    main()
