"""The command as a process of its own."""

from .collector import collect_rarely


def start() -> None:
    collect_rarely()
    from .command.app import main

    main()


if __name__ == "__main__":
    start()
