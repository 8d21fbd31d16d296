"""Write microscope makers' files. CZI has a library for it; LIF and ND2 are put together here."""

import struct
import zlib

import numpy as np


def write_czi(path, scenes, names, tile=48, step=40, compression=None):
    """Each scene is (channels, rows, columns), stored as tiles that overlap."""
    from pylibCZIrw import czi

    left = -100
    with czi.create_czi(str(path), compression_options=compression) as file:
        for number, pixels in enumerate(scenes):
            for c, y, x in np.ndindex(len(pixels), *(-(-n // step) for n in pixels.shape[1:])):
                part = pixels[c, y * step : y * step + tile, x * step : x * step + tile]
                place = left + x * step, y * step - 7
                file.write(part[..., None].copy(), place, {"C": c}, scene=number)
            left += pixels.shape[2] + 30
        file.write_metadata(channel_names=dict(enumerate(names)), scale_x=5e-7, scale_y=5e-7)
    return path


def write_lif(path, scenes, names):
    """A scene with a fourth axis, before its channels, is a Z stack."""
    elements, blocks = "", b""
    for number, pixels in enumerate(scenes):
        *_, height, width = pixels.shape
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
            f'NameOfMeasuredQuantity="" Unit="" LUTName="" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{c * pixels.strides[-3]}"><ChannelProperty><Key>DyeName</Key>'
            f"<Value>{name}</Value></ChannelProperty></ChannelDescription>"
            for c, name in enumerate(names)
        )
        axes = [(1, width, 2), (2, height, 2 * width)]
        axes += [(3, len(pixels), pixels.strides[0])] * (pixels.ndim == 4)
        dimensions = "".join(
            f'<DimensionDescription DimID="{axis}" NumberOfElements="{size}" Origin="0" '
            f'Length="{(size - 1) * 5e-7}" Unit="m" BitInc="0" BytesInc="{stride}"/>'
            for axis, size, stride in axes
        )
        block = f"MemBlock_{number}"
        elements += (
            f'<Element Name="Series{number}"><Data><Image><ImageDescription><Channels>{channels}'
            f"</Channels><Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{pixels.nbytes}" MemoryBlockID="{block}"/></Element>'
        )
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, pixels.nbytes, 0x2A, len(block))
        blocks += block.encode("utf-16-le") + pixels.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Data><Experiment/></Data>'
        f"<Children>{elements}</Children></Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)
    return path


def write_nd2(path, scenes, names, compressed=False, planned=None):
    """The scenes are stage positions, of which more may have been `planned`."""
    count, height, width = scenes[0].shape
    attributes = {"uiWidth": width, "uiHeight": height, "uiWidthBytes": 2 * width * count}
    attributes |= {"uiComp": count, "uiBpcInMemory": 16, "uiBpcSignificant": 16}
    attributes |= {"uiSequenceCount": len(scenes), "eCompression": 0 if compressed else 2}
    planes = {
        f"a{c}": {"sDescription": name, "pFluorescentProbe": {"m_sName": name}}
        for c, name in enumerate(names)
    }
    picture = {"bCalibrated": True, "dCalibration": 0.5}
    picture["sPicturePlanes"] = {"uiCount": count, "sPlaneNew": planes}
    points = {f"p{n}": {"dPosX": 1.0 * n} for n in range(planned or len(scenes))}
    chunks = {
        "ImageAttributesLV!": _variant("SLxImageAttributes", attributes),
        "ImageMetadataSeqLV|0!": _variant("SLxPictureMetadata", picture),
    }
    if len(points) > 1:
        loop = {"eType": 2, "uLoopPars": {"Points": points}}
        chunks["ImageMetadataLV!"] = _variant("SLxExperiment", loop)
    for number, pixels in enumerate(scenes):
        stored = pixels.transpose(1, 2, 0).tobytes()
        chunks[f"ImageDataSeq|{number}!"] = bytes(8) + (
            zlib.compress(stored) if compressed else stored
        )
    data, index = _chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0")), b""
    for name, content in chunks.items():
        index += name.encode() + struct.pack("<QQ", len(data), len(content))
        data += _chunk(name.ljust(4072, "\0"), content)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(data))
    path.write_bytes(data + _chunk("ND2 FILEMAP SIGNATURE NAME 0001!", index))
    return path


def _chunk(name, content):
    return struct.pack("<IIQ", 0x0ABECEDA, len(name), len(content)) + name.encode() + content


def _variant(name, value):
    """A value in ND2's metadata: its type, its name and its bytes."""
    kind = {bool: 1, int: 3, float: 6, str: 8, dict: 11}[type(value)]
    head = bytes([kind, len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(_variant(*item) for item in value.items())
        sizes = struct.pack("<IQ", len(value), len(head) + 12 + len(items))
        return head + sizes + items + bytes(8 * len(value))
    if isinstance(value, str):
        return head + f"{value}\0".encode("utf-16-le")
    return head + struct.pack({1: "?", 3: "<I", 6: "<d"}[kind], value)
