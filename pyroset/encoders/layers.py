"""Which layers of a pretrained network become views and patches.

The last layer tells objects apart. Earlier ones keep the colour and texture that it has learnt to ignore.
reports/encoders.md measures what each view adds.
"""

from typing import NamedTuple


class Layers(NamedTuple):
    """Fields of a `Blueprint`."""

    mean_layers: list[int]
    spread_layers: list[int]
    patch_layers: list[int]
    view_names: list[str]


def layers_of_blocks(n_blocks: int, output: str) -> Layers:
    """For a network whose blocks all work at one resolution, as a vision transformer's do."""

    def at_depths(*depths: float) -> list[int]:
        return sorted({max(round(depth * n_blocks), 1) - 1 for depth in depths})

    means, spreads = at_depths(1 / 2, 3 / 4), at_depths(1 / 4)
    names = [output, *(f"block {x + 1} mean" for x in means), *(f"block {x + 1} spread" for x in spreads)]
    return Layers(means, spreads, at_depths(1 / 3, 1 / 2, 2 / 3, 5 / 6), names)


def layers_of_stages(sizes: list[tuple[int, ...]]) -> Layers:
    """For a network whose maps shrink, to these `sizes`: the end of each stage before the last."""
    layers = [layer for layer in range(len(sizes) - 1) if sizes[layer] != sizes[layer + 1]]
    return Layers(layers, [], layers[-2:], ["output", *(f"stage {layer} mean" for layer in layers)])
