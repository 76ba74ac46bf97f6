"""How each of ATen's operators is lowered. Importing these modules registers their rules."""

from tunerlab.frontend.graph.rules import (  # noqa: F401
    convolutions,
    copies,
    images,
    pointwise,
    products,
    reductions,
    views,
)
