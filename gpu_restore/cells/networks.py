"""The trained networks that ship with the package; `python -m training` makes them."""

from pathlib import Path

import numpy as np

from gpu_restore.backends.protocol.network import Network

_FILE = Path(__file__).with_name("network.npz")
OUTLINES = Network(_FILE, "outlines")
SIZES = Network(_FILE, "sizes")
NOMINAL = 12  # the width of the nuclei that OUTLINES expects
SIGHT = 32  # how far from a pixel OUTLINES looks
LIGHT = 512  # the level of a bright nucleus that both expect
# From levels to their input: nearly a logarithm, so that dim nuclei keep their detail in a byte.
CURVE = np.load(_FILE)["curve"]
