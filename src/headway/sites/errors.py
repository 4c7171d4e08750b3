"""The ways in which a site's command fails, and the quoting of what the site said."""

CANNOT_RUN = 126
NOT_FOUND = 127
SSH_FAILED = 255

MAX_QUOTED_LINES = 3
MAX_QUOTED_LENGTH = 400


class SiteError(Exception):
    """A site's command has failed. The message is a sentence that quotes the site.

    `code` is the command's exit code, or None if the site did not answer.
    """

    def __init__(self, text: str, code: int | None) -> None:
        super().__init__(text)
        self.code = code

    @property
    def is_permanent(self) -> bool:
        """Whether no command can run at the site until someone fixes the cause."""
        return self.code in (CANNOT_RUN, NOT_FOUND, SSH_FAILED)


class LoginRefusedError(SiteError):
    """`ssh` could not log in: its key, the host's key or its configuration was rejected.

    The command has not run. Sites ban those who keep trying.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text, SSH_FAILED)


class SiteFullError(SiteError):
    """A submission was refused for a limit on the number of jobs. No job was made."""

    def __init__(self, text: str) -> None:
        super().__init__(text, 1)


def quote(text: str) -> str:
    """The last lines of a program's output, as printable text that can end a sentence."""
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    sentences = " ".join(line.rstrip(".:") + "." for line in lines[-MAX_QUOTED_LINES:])
    return "".join(char if char.isprintable() else "?" for char in sentences[-MAX_QUOTED_LENGTH:])
