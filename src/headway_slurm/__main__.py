"""`python -m headway_slurm COMMAND`, and `python -m headway_slurm path`."""

import sys


def main(arguments: list[str]) -> int:
    if arguments == ["path"]:
        from headway_slurm import folder

        return folder.main()
    from headway_slurm import entry

    return entry.main(arguments[0] if arguments else "", arguments[1:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
