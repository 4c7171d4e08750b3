"""The `headway` command, and `python -m headway`."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from headway import cli
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    cli.main()


if __name__ == "__main__":
    main()
