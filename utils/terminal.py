"""Text that is safe to write to a terminal."""


def escape_control_characters(line: str) -> str:
    """Return `line` with each non-printable character replaced by `?`, so that it holds no terminal sequence."""
    return "".join(character if character.isprintable() else "?" for character in line)
