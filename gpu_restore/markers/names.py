"""Match the names that people type to the names that files hold."""

import difflib
import re
import warnings
from collections import Counter
from collections.abc import Sequence

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.search import key

RENAMED = "_channel"  # follows the name of a channel that is called like one of our columns
_SIGN = re.compile(r"\+|(?<!\s)[-\u2212](?![^\W_])|(?<!\S)[-\u2212](?!\s)|[-\u2212]$")


def signed_key(name: str) -> str:
    """As `key`, but `Dox+` is neither `Dox-` nor `Dox`. A dash between two words is no sign."""
    return key(name) + "".join(_SIGN.findall(name.replace("_", " "))).replace("\u2212", "-")


def distinct(names: Sequence[str]) -> list[str]:
    """Number repeated names `_1`, `_2` in order, as mcquant does."""
    counts = Counter(map(signed_key, names))
    taken = {name for name, count in counts.items() if count == 1}
    result = []
    for name in names:
        if counts[signed_key(name)] > 1:
            number = 1
            while signed_key(f"{name}_{number}") in taken:
                number += 1
            name = f"{name}_{number}"
            taken.add(signed_key(name))
        result.append(name)
    return result


def matches(name: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that `name` could mean."""
    if name in names:
        return [name]
    wanted = key(name)
    if found := [other for other in names if key(other) == wanted]:
        return [other for other in found if signed_key(other) == signed_key(name)]
    if name.isdecimal():  # a spreadsheet makes 1 of 001
        return [other for other in names if other.lstrip("0") == name.lstrip("0")]
    repeats = [other for other in names if key(re.sub(r"_\d+$", "", other)) == wanted]
    if len(repeats) > 1:
        return repeats
    return [other for other in names if key(other) == key(name + RENAMED)]


def channel_matches(name: str, names: Sequence[str]) -> list[str]:
    """As `matches`, and a bare name also means a decorated one, or the other way round.

    `CD8 (Opal 540)` and `CD8` are one marker; `CD8 (Opal 540)` and `CD8 (Opal 620)` are two.
    """
    if found := matches(name, names):
        return found
    bare = key(parse(name).marker)
    return [other for other in names if key(name) == key(parse(other).marker) or key(other) == bare]


def lookup(name: str, names: Sequence[str], where: str, kind: str = "marker") -> str:
    """The one of `names` that `name` means. `where` is the file or option that gave it."""
    name, is_channel = str(name), kind.endswith(("marker", "channel"))  # a sample may be a number
    found = (channel_matches if is_channel else matches)(name, names)
    if found and not matches(name, names):  # a list would pass for the known marker in it
        rest = re.split(r"[\s,;/+]+", name.replace(parse(name).marker, " ", 1))
        listed = (each for part in rest for each in channel_matches(part, names))
        found = list(dict.fromkeys([*found, *listed]))
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{where}: {name!r} could be {' or '.join(found)}; name one of them.")
    by_key = {key(other): other for other in names}
    nearest = [by_key[k] for k in difflib.get_close_matches(key(name), by_key, n=3, cutoff=0)]
    hint = f"the nearest are {', '.join(nearest)}" if nearest else "the input has none"
    raise InputError(f"{where}: unknown {kind} {name!r}; {hint}.")


def warn_of_unknown(markers: Sequence[str], has_types: bool) -> None:
    """Cells must not all be `Unknown` without a word, nor most of a panel go unused."""
    unknown = [name for name in markers if not parse(name).known]
    if markers and (not has_types or 2 * len(unknown) > len(markers)):
        warnings.warn(
            f"{len(markers) - len(unknown)} of {counted(len(markers), 'marker')} recognised, so "
            f"{'few' if has_types else 'no'} cell types can be named"
            + (f"; name the marker of {some(unknown)} with --markers, or" if unknown else ";")
            + " give your own types with --cell-types.",
            InputWarning,
            stacklevel=2,
        )


def some(names: Sequence[str], most: int = 5) -> str:
    """A list for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
