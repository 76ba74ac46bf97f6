"""What the notebooks do differently on a shared CPU, or without a network."""

import os

import tunerlab as tl

_BINDER_SECONDS = 20
# mybinder.org sets the first. Kubernetes sets the second, on only some BinderHubs.
_BINDER_VARIABLES = ("BINDER_LAUNCH_HOST", "BINDER_SERVICE_HOST")


def seconds(usual: float) -> float:
    """Return the budget of a live run.

    It is `usual`, capped by `TUNERLAB_NOTEBOOK_SECONDS` or else on Binder, whose CPU is shared.
    """
    if setting := os.environ.get("TUNERLAB_NOTEBOOK_SECONDS"):
        return min(usual, float(setting) or usual)
    if any(name in os.environ for name in _BINDER_VARIABLES):
        return min(usual, _BINDER_SECONDS)
    return usual


def devices_data() -> tl.History:
    """Return one operator on several devices: public GPU data or, offline, two bundled ones."""
    try:
        history = tl.datasets.benchmark_hub("convolution")
    except OSError:
        print("The public GPU data is not available. Using two targets of one CPU instead.")
        return tl.datasets.bundled().only("whole").select("C6")
    print(f"Four GPUs, from {tl.datasets.HUB_CREDIT}.")
    return history
