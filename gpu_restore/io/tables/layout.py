"""Work out from a table's header what each column is."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.sheets.markers import Listing
from gpu_restore.io.sheets.panel import check_length, finish_panel, is_dna, is_numbered, without
from gpu_restore.io.tables import spellings
from gpu_restore.io.tables.bookkeeping import find_column
from gpu_restore.io.tables.patterns import general_intensities, refuse_unclear
from gpu_restore.io.tables.positions import (
    axis_pairs,
    named_positions,
    plane_of,
    repeats_micrometres,
)
from gpu_restore.io.tables.source import Source
from gpu_restore.io.tables.spellings import GENERAL, Intensity, Tool
from gpu_restore.limits import CHANNELS, COLUMNS, require_at_most
from gpu_restore.markers.channel import SUFFIXES, Channel
from gpu_restore.markers.channel_names import once, parse
from gpu_restore.markers.names import channel_matches, distinct, key, lookup


@dataclass(frozen=True)
class Layout:
    """Positions of the columns in the source."""

    channels: list[Channel]
    intensities: dict[str, int]  # by our name for the column
    id: int | None
    sample: int | None
    core: int | None  # it splits the samples further
    x: tuple[int, ...]  # none, the centroid, or the two sides of a box
    y: tuple[int, ...]
    in_micrometres: bool
    tool: str  # whose spelling the columns have; "" for a plain table
    statistic: str | None  # None where the names do not say


@dataclass
class _Columns:
    channel: Channel
    dye: str = ""
    columns: dict[str, int] = field(default_factory=dict)  # by compartment


def find_layout(
    source: Source,
    own: Sequence[Channel] | None,
    sample_column: str | None,
    listing: Listing | None,
    exclude: Sequence[str],
) -> Layout:
    """`own` is the panel that one of our own tables stores."""
    require_at_most(len(source.names), COLUMNS, "columns", source.where)
    names = [once(name) for name in source.names]
    tool, spelt = (GENERAL, {}) if own else _intensities(source, names, listing)
    if sample_column is None:
        sample = find_column([*GENERAL.sample[:1], *tool.sample, *GENERAL.sample], names)
        core = find_column(tool.core, names)
    else:
        sample = names.index(lookup(sample_column, names, source.where, "sample column"))
        core = None
    identity = find_column([*tool.id, *GENERAL.id], names)
    x, y = named_positions(names)
    if not x and not own:
        # A column that is a marker only because nothing else explained it may be a position.
        guessed = {i for i in spelt if spelt[i].name == names[i] and not listing and not tool.name}
        taken = {i for i in spelt if i not in guessed or parse(names[i]).known}
        x, y = plane_of(source, names, taken | {i for i in (sample, identity) if i is not None})
    spelt = {i: each for i, each in spelt.items() if i not in (sample, identity, *x, *y)}

    found = _own_channels(own, names) if own else _channels(source, tool, spelt)
    require_at_most(len(found), CHANNELS, "channels", source.where)
    if not found:
        raise InputError(
            f"{source.where}: no column holds marker intensities, as means or medians "
            f"(it has {', '.join(names)[:100]}); "
            "if some do, list them with --markers."
        )
    drafts = [one.channel for one in found]
    if listing is not None:
        drafts = _apply(listing, found, source.where)
    channels = without(drafts, exclude) if own and not listing else finish_panel(drafts, exclude)
    intensities = {
        channel.column(compartment): one.columns[compartment]
        for compartment in SUFFIXES
        for channel, one in zip(channels, found, strict=True)
        if compartment in one.columns
    }
    unit = spellings.is_in_micrometres(names, x) or repeats_micrometres(source, names, x)
    statistic = next((each.statistic for each in spelt.values()), None)
    return Layout(channels, intensities, identity, sample, core, x, y, unit, tool.name, statistic)


def _own_channels(channels: Sequence[Channel], names: list[str]) -> list[_Columns]:
    found = []
    for channel in channels:
        columns = {
            c: names.index(channel.column(c)) for c in SUFFIXES if channel.column(c) in names
        }
        if columns:
            found.append(_Columns(channel, columns=columns))
    return found


def _intensities(
    source: Source, names: list[str], listing: Listing | None
) -> tuple[Tool, dict[int, Intensity]]:
    tool, spelt = spellings.find_tool(names, source.where)
    spelt = {i: each for i, each in spelt.items() if i < source.candidates}
    # If half the channels' names still hold a compartment or statistic, the tool fits by chance.
    left = general_intensities({i: each.name for i, each in spelt.items()}).values()
    if 2 * sum(each[1:] != ("cell", None) for each in left) >= len(spelt) and not tool.signature:
        spelt = {}
    # A single column may fit by chance too.
    if len(spelt) < 2 and len(plain := _plain(source, names, listing)) > len(spelt):
        return GENERAL, {i: each for i, each in plain.items() if i not in spelt}
    return tool, spellings.one_statistic(spelt)


def _plain(source: Source, names: list[str], listing: Listing | None) -> dict[int, Intensity]:
    """Columns that the user lists, and those whose names and values could be a marker's."""
    listed = {key(channel.name) for channel in listing.channels} if listing else set()
    listed |= {key(dye) for dye in listing.dyes if dye} if listing else set()
    candidates = enumerate(names[: source.candidates])
    named = {i: Intensity(name, "cell", None) for i, name in candidates if key(name) in listed}
    others = {f"{name}_normalized" for name in names}  # by our export to CSV
    others |= {names[i] for pair in axis_pairs(names) for i in pair}
    known = {key(name) for name in (*GENERAL.id, *GENERAL.sample)}
    free = {i: n for i, n in enumerate(names) if n not in others and key(n) not in known}
    plain = general_intensities({i: name for i, name in free.items() if i not in named})
    channels = {each.name for each in plain.values()}
    require_at_most(len(channels), 2 * CHANNELS, "columns that could be channels", source.where)
    plain = named | {i: plain[i] for i in source.measured(sorted(plain))}
    if len(named) > 1:  # the user has said which columns are the means
        return {i: plain[i] for i in sorted(plain) if plain[i].statistic is None}
    plain = spellings.one_statistic(dict(sorted(plain.items())))
    refuse_unclear(names, plain, source.where)
    return plain


def _channels(source: Source, tool: Tool, spelt: dict[int, Intensity]) -> list[_Columns]:
    settings = find_column(["Analysis Inputs"], source.names)
    dyes = {} if settings is None else spellings.halo_dyes(source.first(settings))
    found: list[_Columns] = []
    by_name: dict[str, list[_Columns]] = defaultdict(list)
    for index, (name, compartment, _) in spelt.items():
        # A name that comes again in the same compartment is another cycle's channel.
        one = next((each for each in by_name[name] if compartment not in each.columns), None)
        if one is None:
            marker, dye = name, dyes.get(name, "")
            # These tools add the dye in brackets to the name that the user gave.
            if tool.name and (match := re.fullmatch(r"(.+?)\s*\(([^()]+)\)", name)):
                label = parse(match[2])
                if label.kind in ("dye", "dna") and not label.is_metal:
                    marker, dye = match.groups()
            found.append(one := _Columns(Channel(marker, dna=is_dna(dye)), dye))
            by_name[name].append(one)
        one.columns[compartment] = index
    return found


def _apply(listing: Listing, found: list[_Columns], where: str) -> list[Channel]:
    """The list is joined by name, or by dye; by position only where columns are just numbered.

    Its backgrounds are dropped: they are subtracted from pixels, before there is a table.
    """
    backgrounds = {channel.background for channel in listing.channels}
    names = distinct([channel.name for channel in listing.channels])
    listed = [
        replace(channel, name=name, marker=channel.marker and name not in backgrounds)
        for channel, name in zip(listing.channels, names, strict=True)
    ]
    columns = distinct([one.channel.name for one in found])
    rows = [
        _row(column, one.dye, names, listing.dyes, columns)
        for column, one in zip(columns, found, strict=True)
    ]
    if all(row is None for row in rows):
        if not all(map(is_numbered, columns)):
            raise InputError(
                f"{where}: none of its {len(found)} channels ({', '.join(columns)[:60]}) is among "
                f"the {len(names)} in {listing.where}; use the table's own names."
            )
        check_length(listing, len(found), where)
        rows = list(range(len(found)))

    channels = []
    for one, column, row in zip(found, columns, rows, strict=True):
        if row is None:
            channels.append(replace(one.channel, marker=False))
        else:
            name = column if channel_matches(column, [names[row]]) else names[row]
            dna = one.channel.dna or is_dna(column)
            channels.append(
                replace(listed[row], name=name, dna=dna, background=None, background_scale=1.0)
            )
    absent = [
        c.name for i, c in enumerate(listed) if i not in rows and c.marker and not is_dna(c.name)
    ]
    unlisted = [c for c, row in zip(columns, rows, strict=True) if row is None and not is_dna(c)]
    if absent or unlisted:
        warnings.warn(
            f"{where} has {len(found)} channels and {listing.where} names {len(names)}. "
            f"Not in both, so not markers here: {', '.join(absent + unlisted)}.",
            InputWarning,
            stacklevel=2,
        )
    return channels


def _row(
    column: str, dye: str, names: list[str], dyes: list[str], columns: list[str]
) -> int | None:
    # A dye identifies a channel only where the table has no better name for it.
    unnamed = dye if re.fullmatch(r"dye\d+", key(column)) else column
    rows = [i for i, listed in enumerate(dyes) if listed and key(listed) == key(unnamed)]
    if len(rows) != 1:  # a row that is another column's very name is not this one's
        named = channel_matches(column, names)
        rows = [names.index(name) for name in named if name == column or name not in columns]
    return rows[0] if len(rows) == 1 else None
