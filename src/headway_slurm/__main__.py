"""`python -m headway_slurm COMMAND`, and `python -m headway_slurm path`."""

import sys


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["path"]:
        from headway_slurm import folder

        return folder.main(arguments[1:])
    from headway_slurm import entry

    return entry.main(arguments[0] if arguments else "", arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
