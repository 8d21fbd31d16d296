"""Find the cores of a tissue microarray from where its cells lie."""


def core_name(row: int, column: int) -> str:
    """A1 for (0, 0). Rows go on after Z as AA, AB."""
    letters = ""
    while row >= 0:
        row, letter = row // 26 - 1, row % 26
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{column + 1}"
