"""How a Zarr array of either version lays out and encodes its chunks."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpu_restore.io.readers import codecs
from gpu_restore.io.readers.store import Store


@dataclass(frozen=True)
class Encoding:
    """One chunk's bytes."""

    order: tuple[int, ...]  # the array's axes, slowest first
    endian: str
    codec: str
    checksum: bool = False


@dataclass(frozen=True)
class Shards:
    chunks: tuple[int, ...]  # how many a file holds along each axis
    index_first: bool
    index: Encoding


@dataclass(frozen=True)
class ArrayMetadata:
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]
    fill: Any
    prefix: str
    separator: str
    encoding: Encoding | None  # None for the rare codecs, which zarr-python decodes
    shards: Shards | None = None
    names: tuple[str | None, ...] = ()
    # Whether a stored chunk is Blosc's. Fingerprints in results hash the repr, so it stays out.
    blosc: bool = field(default=False, repr=False)


def read_metadata(store: Store) -> ArrayMetadata | None:
    """None if the store is not an array."""
    if (document := store.json("zarr.json")) is not None:
        return _version_3(document) if document["node_type"] == "array" else None
    document = store.json(".zarray")
    return None if document is None else _version_2(document)


def _version_2(document: dict[str, Any]) -> ArrayMetadata:
    dtype, order = np.dtype(document["dtype"]), tuple(range(len(document["shape"])))
    codec = (document["compressor"] or {"id": "raw"})["id"]
    encoding = Encoding(order[::-1] if document["order"] == "F" else order, dtype.str[0], codec)
    return ArrayMetadata(
        tuple(document["shape"]),
        dtype,
        tuple(document["chunks"]),
        _fill(document["fill_value"], dtype),
        prefix="",
        separator=document.get("dimension_separator") or ".",
        encoding=encoding if codec in codecs.NAMES and not document.get("filters") else None,
        blosc=codec == "blosc",
    )


def _version_3(document: dict[str, Any]) -> ArrayMetadata:
    shape, dtype = tuple(document["shape"]), np.dtype(document["data_type"])
    chunks = tuple(_parts(document["chunk_grid"])[1]["chunk_shape"])
    scheme, options = _parts(document["chunk_key_encoding"])
    separator = options.get("separator", "/" if scheme == "default" else ".")
    encoding, shards = _encoding(document["codecs"], len(shape)), None
    chain = document["codecs"]
    name, options = _parts(chain[0])
    if name == "sharding_indexed" and len(chain) == 1:
        index = _encoding(options["index_codecs"], 1)
        if index is not None and index.codec == "raw":
            inner = tuple(options["chunk_shape"])
            counts = tuple(a // b for a, b in zip(chunks, inner, strict=True))
            shards = Shards(counts, options.get("index_location") == "start", index)
            chunks, chain = inner, options["codecs"]
            encoding = _encoding(chain, len(shape))
    return ArrayMetadata(
        shape,
        dtype,
        chunks,
        _fill(document["fill_value"], dtype),
        prefix=f"c{separator}" if scheme == "default" else "",
        separator=separator,
        encoding=encoding,
        shards=shards,
        names=tuple(document.get("dimension_names") or ()),
        blosc=_parts(chain[-1])[0] == "blosc",
    )


def _encoding(chain: list[Any], ndim: int) -> Encoding | None:
    steps = [_parts(step) for step in chain]
    order = tuple(steps.pop(0)[1]["order"] if steps[0][0] == "transpose" else range(ndim))
    checksum = steps[-1][0] == "crc32c"
    (serializer, options), *compressors = steps[:-1] if checksum else steps
    codec = compressors[0][0] if compressors else "raw"
    if serializer != "bytes" or len(compressors) > 1 or codec not in codecs.NAMES:
        return None
    return Encoding(order, ">" if options.get("endian") == "big" else "<", codec, checksum)


def _parts(named: str | dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if isinstance(named, str):
        return named, {}
    return named["name"], named.get("configuration", {})


def _fill(value: Any, dtype: np.dtype) -> Any:
    if isinstance(value, str) and value.startswith("0x"):  # a float's bits
        return np.frombuffer(bytes.fromhex(value[2:]), dtype.newbyteorder(">"))[0]
    return dtype.type(value or 0)
