"""Turns a seed into a graph: an input, layers drawn by weight, and outputs."""

import control  # noqa: F401 (it adds to LAYERS)
import fusions  # noqa: F401 (likewise)
import hazards  # noqa: F401 (likewise)
import numpy as np
from graph import Graph, Unsuitable
from layers import CHANNELS, LAYERS, WIDE_CHANNELS, block


def generate(seed, precision):
    """Returns the graph, and the tensors that are its outputs."""
    g = Graph(seed, precision)
    batch = g.choice([1, 1, 1, 2, 3])
    wide = g.chance(0.1)  # Enough for the kernels that only large layers take.
    if wide:
        g.input([min(batch, 2), g.choice(WIDE_CHANNELS), g.randint(4, 30), g.randint(4, 30)])
    elif g.chance(0.65):
        g.input([batch, g.choice(CHANNELS), g.randint(1, 13), g.randint(1, 13)])
    else:
        rank = g.choice([1, 2, 2, 3, 3, 5])
        g.input([g.randint(1, {1: 300, 2: 70, 3: 20, 5: 5}[rank]) for _ in range(rank)])

    layers = LAYERS | ({block: sum(LAYERS.values()) // 2} if wide else {})
    size = g.randint(3, 16 if wide else 30)
    while len(g.nodes) < size:
        try:
            g.choices(list(layers), list(layers.values()))[0](g)
        except Unsuitable:
            continue
    ends = g.loose_ends()
    outputs = [t for t in g.results if t is ends[-1] or g.chance(0.95 if t in ends else 0.06)]
    outputs = [t for t in outputs if t.real or np.abs(t.value.astype("d")).max(initial=0) < 2**31]  # As devices hold.
    g.shuffle(outputs)
    return g, outputs
