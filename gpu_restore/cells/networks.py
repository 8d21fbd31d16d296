"""The trained networks that ship with the package; `python -m training` makes them."""

from pathlib import Path

import numpy as np

from gpu_restore.backends.protocol.network import Network

_FILE = Path(__file__).with_name("network.npz")
OUTLINES = Network(_FILE, "outlines")
SIZES = Network(_FILE, "sizes")
# Nuclei are shown to OUTLINES this wide. That is a little wider than those that it learned from,
# which parts close neighbours better.
NOMINAL = 12.5
SIGHT = 32  # how far from a pixel OUTLINES looks
LIGHT = 512  # the level of a bright nucleus that both expect
# From levels to their input: nearly a logarithm, so that dim nuclei keep their detail in a byte.
CURVE = np.load(_FILE)["curve"]
