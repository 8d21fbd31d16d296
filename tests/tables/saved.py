"""The ways in which spreadsheets and people save the same comma-separated text."""

import re


def _each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def _commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


def _separators(text):
    return "," * text.splitlines()[0].count(",")


SAVED = {
    "as it is": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons and decimal commas": lambda text: _commas(text.replace(",", ";")),
    "tabs and decimal commas": lambda text: _commas(text.replace(",", "\t")),
    "quoted decimal commas": _each_line(lambda line: _commas('"' + line.replace(",", '","') + '"')),
    "byte-order mark": lambda text: "\ufeff" + text,
    "Windows line ends": lambda text: text.replace("\n", "\r\n"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "stray spaces": _each_line(lambda line: " " + line.replace(",", " , ") + " "),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n") + "  \n",
    "empty rows": lambda text: text.replace("\n", f"\n{_separators(text)}\n"),
    "empty columns": _each_line(lambda line: line + ",,"),
    "a separator after the data only": lambda text: text.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "a title": lambda text: f"Study 12\n\n{text}",
    "a padded title": lambda text: f"Study 12{_separators(text)}\n{_separators(text)}\n{text}",
    "a separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
}
