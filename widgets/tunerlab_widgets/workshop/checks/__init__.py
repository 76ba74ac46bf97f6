"""The checks of the notebooks' exercises. They are kept here so that no cell shows an answer.

A check takes the answer, and returns a sentence on what it shows. For a wrong answer it raises
`MistakeError`, which names the mistake.
"""

from collections.abc import Callable

from tunerlab_widgets.workshop.checks import applying, kernels, searching, transfer

CHECKS: dict[str, Callable[..., str]] = {
    "1.1": kernels.plain_knobs,
    "1.2": kernels.flops,
    "2.1": kernels.tile,
    "2.2": kernels.pack,
    "3.1": searching.chance,
    "3.2": searching.climber,
    "4.1": searching.accuracy,
    "4.2": searching.neighbours,
    "5.1": transfer.labels,
    "5.2": transfer.weight,
    "6.1": transfer.moses_step,
    "6.2": transfer.cmat,
    "7.1": transfer.training_set,
    "7.2": transfer.attend,
    "8.1": applying.cover,
    "8.2": applying.occupancy,
    "9.1": applying.fold,
    "9.2": applying.overall,
    "10.1": applying.choose,
    "10.2": applying.shared_bytes,
    "11.1": kernels.is_promising,
    "11.2": kernels.widest,
}
