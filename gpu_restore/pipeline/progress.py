"""Progress bars."""

from tqdm import tqdm


def bar(title: str, total: float, shown: bool) -> tqdm:
    """A bar on standard error; `update` takes any share of `total`, from any thread."""
    return tqdm(
        desc=f"{title:<10}",
        total=total,
        disable=not shown,
        bar_format="{desc} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}",
        mininterval=0.5,
    )
