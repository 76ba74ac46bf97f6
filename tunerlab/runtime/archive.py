"""The file that a tuned function ships in: safetensors, with JSON that refers to its tensors."""

import json
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from tunerlab.core import arrays
from tunerlab.core.files import replacing
from tunerlab.operators.registry import operator_from_description
from tunerlab.runtime.code import Code
from tunerlab.runtime.gpu_code import CODES
from tunerlab.runtime.guard import Guard
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.targets.cpus import supported_isas

FORMAT = 3
NOISE_SUFFIX = "; its weights are seeded noise, as compile() was given none"


def write_tensors(
    path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically."""
    with replacing(path) as partial:
        try:
            safetensors.torch.save_file(tensors, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write to {path}: {error}") from None


class ArchiveWriter:
    """Collects an archive's contents. Each method returns the JSON that refers to its argument."""

    def __init__(self) -> None:
        self._tensors: dict[str, torch.Tensor] = {}
        self._names: dict[int, str] = {}  # by the id of what was stored
        self._originals: list[object] = []  # kept alive, so that their ids are not reused
        self._system = platform.system()

    def tensor(self, value: torch.Tensor | np.ndarray | bytes | str) -> str:
        """Store a value as a tensor, unless that very object is stored, and return its name."""
        if id(value) not in self._names:
            name = self._names[id(value)] = str(len(self._names))
            self._originals.append(value)
            self._tensors[name] = _as_tensor(value)
        return self._names[id(value)]

    def kernel_set(self, kernels: KernelSet) -> dict[str, Any]:
        if '-linux-gnu"' in kernels.codes[0].source:  # its target, whatever it was built on
            self._system = "Linux"
        return {
            "operator": kernels.operator.describe(),
            "codes": list(map(self._code, kernels.codes)),
            "constants": [list(map(self.tensor, constants)) for constants in kernels.constants],
            "choices": kernels.choices,
            "guard": self._guard(kernels.guard) if kernels.guard else None,
        }

    def _code(self, code: Code) -> dict[str, Any]:
        source = self.tensor(code.source)
        return {"source": source, "config": code.config, "isa": code.isa, "threads": code.threads}

    def _guard(self, guard: Guard) -> dict[str, Any]:
        gains = [None if array is None else self.tensor(array) for array in guard.gains]
        return {"code": self._code(guard.code), "gains": gains}

    def write(self, path: str | os.PathLike[str], **about: Any) -> None:
        """Write the file, with `about` as its JSON."""
        about |= {"format": FORMAT, "system": self._system}
        write_tensors(Path(path).expanduser(), self._tensors, {"tunerlab": json.dumps(about)})


def _as_tensor(value: torch.Tensor | np.ndarray | bytes | str) -> torch.Tensor:
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        value = np.frombuffer(value, np.uint8).copy()
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value).contiguous()
    # A copy, because safetensors refuses tensors that share memory.
    return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


class ArchiveReader:
    """Reads what an `ArchiveWriter` wrote. `about` is what was passed to `write`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        try:
            self._file = safetensors.safe_open(Path(path).expanduser(), "pt")
            self.about: dict[str, Any] = json.loads((self._file.metadata() or {})["tunerlab"])
        except FileNotFoundError:
            raise
        except (safetensors.SafetensorError, KeyError, OSError) as error:
            raise ValueError(f"{path} is not a whole file from fast.save() ({error})") from None
        if self.about["format"] > FORMAT:
            raise ValueError(
                f"{path} is in format {self.about['format']}, and this TunerLab reads up to "
                f"{FORMAT}; upgrade TunerLab"
            )
        # By name, so that what kernel sets shared when they were saved is shared again.
        self._constants: dict[str, np.ndarray] = {}
        self._codes: dict[str, Code] = {}

    def tensor(self, name: str) -> torch.Tensor:
        with torch.inference_mode(False):
            return self._file.get_tensor(name).clone()

    def data(self, name: str) -> bytes:
        return bytes(self._file.get_tensor(name).numpy())

    def kernel_set(self, stored: dict[str, Any]) -> KernelSet:
        """Read a kernel set. Format 1 has no guards, so `deploy/loading.py` builds those."""
        codes = list(map(self._code, stored["codes"]))
        constants = [list(map(self._constant, names)) for names in stored["constants"]]
        operator = operator_from_description(stored["operator"])
        guard = self._guard(stored["guard"]) if stored.get("guard") else None
        return KernelSet(operator, codes, constants, stored["choices"], guard)

    def _guard(self, stored: dict[str, Any]) -> Guard:
        gains = [None if name is None else self._constant(name) for name in stored["gains"]]
        return Guard(self._code(stored["code"]), gains)

    def _constant(self, name: str) -> np.ndarray:
        if name not in self._constants:
            self._constants[name] = arrays.aligned(self._file.get_tensor(name).numpy())
        return self._constants[name]

    def _code(self, stored: dict[str, Any]) -> Code:
        name, config, isa, threads = (stored[k] for k in ("source", "config", "isa", "threads"))
        if isa in CODES:  # a GPU's
            return CODES[isa](self.data(name).decode(), config, isa, threads)
        if isa not in supported_isas():
            raise ValueError(f"{self._path} needs {isa}, which this CPU lacks; tune it here")
        if self.about["system"] != platform.system():
            raise ValueError(f"{self._path} was compiled for {self.about['system']}; tune it here")
        if name not in self._codes:
            self._codes[name] = Code(self.data(name).decode(), config, isa, threads)
        return self._codes[name]


def require_no_real_weights(path: str | os.PathLike[str]) -> None:
    """Raise if `path` is a saved function with real weights, which noise must not overwrite."""
    about: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        about = ArchiveReader(path).about
    if (about.get("weights") or "network" in about) and not about["report"].endswith(NOISE_SUFFIX):
        raise FileExistsError(
            f"{Path(path)} holds real weights, and these are seeded noise; give the weights "
            "(compile(weight=...), or --weights), or save to another file"
        )
