"""Find and measure subcellular objects. All arithmetic is integer, so backends agree exactly.

Every image here has a frame of `FRAME` pixels that holds no object, so no kernel checks bounds.
"""

from typing import Protocol

from gpu_restore.backends.protocol import Array

REACH = 7  # the local mean is taken over 15 x 15 pixels
FRAME = REACH + 1

# The bits of a `marks` image.
INSIDE = 1
CLEAR = 2  # further above the local mean than noise could lift it
SKELETON = 4
BORDER = 8  # shares a side with the background
DNA = 16

# The columns of a tally. y and x count from the corner of the object's box.
TALLY = (
    *("size", "y", "x", "yy", "xx", "xy"),
    *("light", "light_y", "light_x"),
    *("clear", "dna", "euler"),
    *("straight", "diagonal", "bent"),  # the three kinds of step along the perimeter
    *("skeleton", "skeleton_light", "branches", "hull"),
)


class ObjectOps(Protocol):
    def outline(self, levels: Array, threshold: int, margin: int) -> Array:
        """uint8 marks for int32 levels: INSIDE above both the threshold and the local mean,
        and CLEAR too where it is over `margin` above that mean."""

    def label(self, mask: Array) -> tuple[Array, int]:
        """int32 labels of the 8-connected objects, and their number."""

    def thin(self, mask: Array) -> Array:
        """The skeleton, by Guo and Hall's thinning."""

    def boxes(self, labels: Array, count: int) -> Array:
        """int32[count, 4]: the flat index of each object's first pixel, then its last row,
        first column and last column."""

    def tally(self, labels: Array, marks: Array, levels: Array, boxes: Array) -> Array:
        """int64[n, len(TALLY)] for the objects whose rows of `boxes` are given."""
