"""Work out from a table's header what each column is."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.markers import Listing
from gpu_restore.io.panel import check_length, finish_panel, is_dna, is_dye, is_numbered, without
from gpu_restore.io.tables import bookkeeping
from gpu_restore.io.tables.bookkeeping import find_column, is_bookkeeping
from gpu_restore.io.tables.source import Source
from gpu_restore.io.tables.vendors import Intensity, halo_dyes, plain_intensity, vendor_intensities
from gpu_restore.names import distinct, key, lookup, matches, split_dye


@dataclass(frozen=True)
class Layout:
    """Positions of the columns in the source."""

    channels: list[Channel]
    intensities: dict[str, int]  # by our name for the column
    id: int | None
    sample: int | None
    x: tuple[int, ...]  # none, the centroid, or the two sides of a box
    y: tuple[int, ...]


@dataclass
class _Found:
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
    names = source.names
    if sample_column is None:
        sample = find_column(bookkeeping.SAMPLE_NAMES, names)
    else:
        sample = names.index(lookup(sample_column, names, source.where, "sample column"))
    identity = find_column(bookkeeping.ID_NAMES, names)
    x, y = _coordinates(names)
    free = [i for i in range(len(names)) if i not in (sample, identity, *x, *y)]

    found = _own_channels(own, names) if own else _channels(source, free, listing)
    if not found:
        raise InputError(
            f"{source.where}: no column holds marker intensities "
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
    return Layout(channels, intensities, identity, sample, x, y)


def _coordinates(names: Sequence[str]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    spellings = [([x], [y]) for x, y in zip(bookkeeping.X_NAMES, bookkeeping.Y_NAMES, strict=True)]
    for xs, ys in [*spellings, (["XMin", "XMax"], ["YMin", "YMax"])]:
        columns = [i for name in xs + ys if (i := find_column([name], names)) is not None]
        if len(columns) == 2 * len(xs):
            return tuple(columns[: len(xs)]), tuple(columns[len(xs) :])
    return (), ()


def _own_channels(channels: Sequence[Channel], names: list[str]) -> list[_Found]:
    found = []
    for channel in channels:
        columns = {
            c: names.index(channel.column(c)) for c in SUFFIXES if channel.column(c) in names
        }
        if columns:
            found.append(_Found(channel, columns=columns))
    return found


def _channels(source: Source, free: list[int], listing: Listing | None) -> list[_Found]:
    intensities = {i: one for i, one in vendor_intensities(source.names).items() if i in free}
    # One column in a vendor's spelling may be chance.
    plain = _plain(source, free, listing) if len(intensities) < 2 else {}
    vendor = len(plain) <= len(intensities)
    if not vendor:
        intensities = {i: one for i, one in plain.items() if i not in intensities}

    settings = find_column(["Analysis Inputs"], source.names)
    dyes = {} if settings is None else halo_dyes(source.first(settings))
    found: list[tuple[str, _Found]] = []
    for index, (name, compartment) in intensities.items():
        # A name that comes again in the same compartment is another cycle's channel.
        one = next((f for n, f in found if n == name and compartment not in f.columns), None)
        if one is None:
            marker, dye = split_dye(name)
            if not (vendor and (is_dye(dye) or is_dna(dye))):
                marker, dye = name, dyes.get(name, "")
            one = _Found(Channel(marker, dna=is_dna(dye)), dye)
            found.append((name, one))
        one.columns[compartment] = index
    return [one for _, one in found]


def _plain(source: Source, free: list[int], listing: Listing | None) -> dict[int, Intensity]:
    """Columns that the user lists, and those that neither name nor values give away."""
    listed = {key(channel.name) for channel in listing.channels} if listing else set()
    exported = {f"{name}_normalized" for name in source.names}  # by `export --to csv`
    free = [i for i in free if source.names[i] not in exported]
    plain = {i: plain_intensity(source.names[i]) for i in free}
    named = [i for i in free if key(plain[i].name) in listed]
    likely = [i for i in free if i not in named and not is_bookkeeping(plain[i].name)]
    return {i: plain[i] for i in sorted(named + source.measured(likely))}


def _apply(listing: Listing, found: list[_Found], where: str) -> list[Channel]:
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
        _row(column, one.dye, names, listing.dyes)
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
            name = column if matches(column, [names[row]]) else names[row]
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


def _row(column: str, dye: str, names: list[str], dyes: list[str]) -> int | None:
    if len(named := matches(column, names)) == 1:
        return names.index(named[0])
    # A dye identifies a channel only where the table has no better name for it.
    unnamed = dye if re.fullmatch(r"dye\d+", key(column)) else column
    rows = [i for i, listed in enumerate(dyes) if listed and key(listed) == key(unnamed)]
    return rows[0] if len(rows) == 1 else None
