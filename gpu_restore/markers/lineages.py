"""What is generally known of common markers: their lineages and compartments."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from gpu_restore.markers.channel import SUFFIXES, Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.search import ANY, TABLES, Known


def recognize(name: str) -> Known | None:
    """The marker in a name, if it is known which cells have it."""
    known = parse(name).known
    return known if known and known.lineages else None


@lru_cache(maxsize=1 << 16)
def exclusive(marker: str, partner: str) -> bool | None:
    """Whether cells that express `partner` are a negative control for `marker`; None if unknown."""
    first, second = recognize(marker), recognize(partner)
    if (first and first.lineages == ANY) or (second and second.lineages == ANY):
        return False
    if first is None or second is None:
        return None
    return second.defines_control and first.lineages.isdisjoint(second.lineages)


def implies(subset: str, marker: str) -> bool:
    """Whether cells that express `subset` are known to be a positive control for `marker`."""
    first, second = recognize(subset), recognize(marker)
    return bool(first and second and first.name in TABLES["subsets"].get(second.name, ()))


class Habits(NamedTuple):
    """What a marker's name says of its stain. Of an unknown name, nothing."""

    is_known: bool = False
    is_state: bool = False  # any lineage can have it
    is_nuclear: bool = False
    is_parenchymal: bool = False  # of whole nests, whose cells have very different amounts
    has_strands: bool = False  # its cells reach far between the others
    usual_share: float = 0.1


@lru_cache(maxsize=4096)
def habits_of(name: str) -> Habits:
    if not (known := recognize(name)):
        return Habits()
    shares, cells = TABLES["usual_shares"], known.lineages
    of_lineages = sum(shares[lineage] for lineage in cells) * (1 if known.defines_control else 0.4)
    usual = shares.get(known.name, shares["states"] if cells == ANY else of_lineages)
    kinds = cells <= set(TABLES["parenchyma"]), cells <= set(TABLES["with_strands"])
    return Habits(True, cells == ANY, known.name in TABLES["nuclear"], *kinds, usual)


def compartment_of(channel: Channel, available: Collection[str]) -> str:
    """Where a marker is judged: the user's choice, the nucleus if it lives there, else the cell.

    Where the table lacks that compartment, the nearest that it has.
    """
    known = parse(channel.name).known
    if known and known.name in TABLES["nuclear"]:
        order = ["nucleus", "cell", "ring", "membrane"]
    else:
        order = ["cell", "ring", "membrane", "nucleus"]
    if channel.compartment in SUFFIXES:
        order.insert(0, channel.compartment)
    return next((compartment for compartment in order if compartment in available), "cell")
