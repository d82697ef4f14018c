"""Choose a command by the first argument. Anything that is not a command's name is for the table of suites."""

import sys
from importlib import import_module

COMMANDS = {"accept": "benchmarks.accept.command", "estimate": "benchmarks.estimate.command"}
"""Each module has `main(arguments) -> exit status`, and is imported only when its command is asked for."""


def main(arguments: list[str]) -> int:
    if arguments and arguments[0] in COMMANDS:
        return import_module(COMMANDS[arguments[0]]).main(arguments[1:])
    from benchmarks import table

    return table.main(arguments, epilog=f"Other commands, each with its own --help: {', '.join(COMMANDS)}.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
