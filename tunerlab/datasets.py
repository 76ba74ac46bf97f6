"""Recordings by name: those that ship with TunerLab, and the public benchmark_hub."""

import os
from collections.abc import Collection
from functools import cache
from pathlib import Path

from tunerlab.history.history import History
from tunerlab.history.reading import read_logs

RECORDINGS = Path(__file__).parent / "history" / "recordings"
HUB_CREDIT = (
    "benchmark_hub, by Willemsen, van Nieuwpoort and van Werkhoven "
    "(doi:10.5281/zenodo.15364124, MIT licence)"
)
_HUB_URL = (
    "https://github.com/AutoTuningAssociation/benchmark_hub/raw/"
    "8eeb99e7179e6838af95d392ac6c60cebfd8c434/"
)
# The hub's convolution on the A6000 is left out, as part of it was extrapolated.
_HUB_SHA256 = {
    "convolution": {
        "A100": "de449bddefb42721a9c92d63b0984caeb04cc48519d58135a487e832f8196b9d",
        "A4000": "fd773e882875902173ed50a7f9db6a28260ea25b87cf26211a7c627b94c0b8e8",
        "MI250X": "06d8da1397be0e0cfcccf938968ebf0fa709b53f9314bf091d2b9eb5e2cb1b69",
        "W6600": "de31e4d1b2f85ee4447123e237e69263667046a8f9b95b3440074aa5412fc6ff",
    },
    "dedispersion": {
        "A100": "156253bd3ba2d956496bae6cb57a8601883b9820b50ad5b1b90f02ac4f8ce5fd",
        "A4000": "657e9de1ba7a029324c71a62d13e1dd06a8ae5311af0255c15a086d0bbad6044",
        "MI250X": "bb0120691b702899148ec52c1c73b5168f5409bc3e98cc49873e2f0f8da18136",
        "W6600": "5d10249dbf24d1b60925d03013a7f1da9200a35578a140490dd61d5b4444f64f",
    },
}


def bundled() -> History:
    """Return the recordings of 18 networks' tasks, which docs/data.md describes."""
    return History(_read_recordings().tasks)  # a new one, so that a caller may change its list


@cache
def _read_recordings() -> History:
    return read_logs(RECORDINGS)


def benchmark_hub(kernel: str | None = None, device: str | None = None) -> History:
    """Return every config of "convolution" and "dedispersion" on the A100, A4000, MI250X and W6600.

    Each file is downloaded once and checked. If `TUNERLAB_DATA` names a folder, its
    `benchmark_hub` serves instead. Credit `HUB_CREDIT` wherever a figure rests on it.
    """
    return read_logs(
        _hub_file(kernel_name, gpu)
        for kernel_name in _select("kernel", kernel, _HUB_SHA256)
        for gpu in _select("device", device, _HUB_SHA256[kernel_name])
    )


def _select(argument: str, wanted: str | None, known: Collection[str]) -> list[str]:
    """Return the known name that is `wanted`, whatever its case, or all of them for None."""
    names = [name for name in known if wanted is None or name.lower() == str(wanted).lower()]
    if not names:
        raise ValueError(f"{argument}={wanted!r}: expected one of {', '.join(known)}")
    return names


def _hub_file(kernel: str, gpu: str) -> Path:
    name, digest = f"cachefiles/{kernel}_milo/{gpu}.json.gz", _HUB_SHA256[kernel][gpu]
    if folder := os.environ.get("TUNERLAB_DATA"):
        return _check_local_copy(Path(folder).expanduser() / "benchmark_hub" / name, digest)
    return _download(name, digest)


def _check_local_copy(path: Path, digest: str) -> Path:
    import pooch

    if not path.is_file():
        raise FileNotFoundError(f"TUNERLAB_DATA is set, and there is no {path}")
    if pooch.file_hash(str(path)) != digest:
        raise ValueError(f"{path} differs from the published file; restore it")
    return path


def _download(name: str, digest: str) -> Path:
    """Return the cached copy of one of the hub's files, which is downloaded if it is missing."""
    import pooch

    path = pooch.os_cache("tunerlab") / "benchmark_hub" / name
    if not path.exists():
        pooch.get_logger().info("The data is from %s.", HUB_CREDIT)
    try:
        return Path(pooch.retrieve(_HUB_URL + name, digest, path.name, path.parent))
    except OSError as error:
        raise OSError(
            f"cannot download {_HUB_URL + name} ({type(error).__name__}). Connect to the internet, "
            "or set TUNERLAB_DATA to a folder that holds a copy of benchmark_hub"
        ) from None
