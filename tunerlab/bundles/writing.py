"""`tl.bundle`: choose candidates, build them, and pack them with the program that measures them."""

import json
import os
import zipfile
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import cachetools
import numpy as np

from tunerlab.bundles.host import HOST_LIBRARY
from tunerlab.bundles.manifest import MANIFEST, Manifest, TaskEntry
from tunerlab.core.files import replacing
from tunerlab.core.progress import progress_bar
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.frontend import reading
from tunerlab.frontend.workloads import LayerWorkload
from tunerlab.history.journal import versions
from tunerlab.history.records import FORMAT
from tunerlab.search import registry
from tunerlab.search.state import Search
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus, gpus
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget
from tunerlab.tuning.options import SearchOptions

MAX_BYTES = 30_000_000
_MAX_CANDIDATES = 10_000
_MAIN = "from tunerlab.bundles.running import main\n\nmain()\n"
_ANY_OPENCL_GPU = GpuTarget("A GPU", "opencl", 32, 0, 32, 256, 32 << 10)


def bundle(
    workloads: Any,
    path: str | os.PathLike[str],
    target: str,
    *,
    example_inputs: Any = None,
    threads: int | None = None,
    count: int = 64,
    strategy: Any = None,
    cost_model: Any = None,
    history: Any = None,
    seed: int | None = None,
) -> Path:
    """Write `count` candidates of a workload, or of each of a list, to a file that `python` runs.

    `target` is a GPU in `tunerlab.targets.gpus.PUBLISHED`, "opencl", or an instruction set together
    with `threads`. With an earlier bundle's results as `history`, the search goes on from them.
    """
    hardware, path = _hardware_for(target, threads), Path(path).expanduser()
    sources = workloads if isinstance(workloads, list | tuple) else [workloads]
    if not (isinstance(count, int) and 0 < count * len(sources) <= _MAX_CANDIDATES):
        raise ValueError(f"count={count!r}: a bundle holds 1 to {_MAX_CANDIDATES:,} candidates")
    layers = dict.fromkeys(_read_layer(source, example_inputs) for source in sources)
    # Naming the default keeps it for a range of shapes too, where a session would choose FTuner.
    options = SearchOptions("guided" if strategy is None else strategy, cost_model, history)
    with replacing(path) as temporary_path:
        with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive:
            _add_program(archive, hardware)
            code_files = _CodeFiles(archive, temporary_path)
            tasks = []
            for layer in layers:
                search = _search_for(layer, hardware, options, seed)
                tasks.append(_build_task(layer, search, count, code_files))
            manifest = Manifest(
                format=FORMAT, hardware=asdict(hardware), versions=versions(), tasks=tasks
            )
            archive.writestr(MANIFEST, json.dumps(manifest))
        _check_size(temporary_path)
    return path


def _hardware_for(target: str, threads: int | None) -> CpuTarget | GpuTarget:
    name = str(target).lower()
    known_gpus = gpus.PUBLISHED | {"opencl": _ANY_OPENCL_GPU}
    if name in known_gpus:
        return known_gpus[name]
    if name not in cpus.INSTRUCTION_SETS:
        known = ", ".join([*known_gpus, *cpus.INSTRUCTION_SETS])
        raise ValueError(f"target={target!r}: expected one of {known}")
    if threads is None:
        raise ValueError(f"a bundle for {name} needs the machine's cores, such as threads=4")
    return cpus.generic_target("A CPU", name, threads)


def _read_layer(source: Any, example_inputs: Any) -> LayerWorkload:
    workload = reading.read(source, example_inputs)
    if not isinstance(workload, LayerWorkload):
        raise ValueError(f"a bundle takes layers and operators of tl.ops, not {workload.name}")
    return workload


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the bundle is over {MAX_BYTES // 10**6} MB; lower count, or split it")


def _add_program(archive: zipfile.ZipFile, hardware: CpuTarget | GpuTarget) -> None:
    """Add the program that measures: TunerLab's source, and the one pure library that it needs."""
    from tunerlab.compiler import cross  # imports TVM

    archive.writestr("__main__.py", _MAIN)
    for package in (Path(__file__).parents[1], Path(cachetools.__file__).parent):
        for source in sorted(package.rglob("*.py")):
            archive.write(source, source.relative_to(package.parent))
    archive.writestr("cachetools/LICENSE", _licence_of("cachetools"))
    if isinstance(hardware, CpuTarget):
        files = {"host.c": Path(__file__).with_name("host.c").read_bytes()}
        library = cross.run_cc(hardware, files, "-shared", "-O2", "-fopenmp", "-ldl")
        archive.writestr(HOST_LIBRARY, library)


def _licence_of(package: str) -> str:
    """Return a package's licence file, or failing that its metadata, which names the licence."""
    read = metadata.distribution(package).read_text
    return read("licenses/LICENSE") or read("LICENSE") or read("METADATA") or ""


class _CodeFiles:
    """Writes each distinct source or library to the archive once, as programs share many."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self._archive, self._path = archive, path
        self._names: dict[str | bytes, str] = {}

    def add(self, code: str | bytes) -> str:
        """Return the name of the file that has this code."""
        if code not in self._names:
            self._names[code] = f"code/{len(self._names)}"
            self._archive.writestr(self._names[code], code)
            _check_size(self._path)
        return self._names[code]


def _search_for(
    layer: LayerWorkload, hardware: CpuTarget | GpuTarget, options: SearchOptions, seed: int | None
) -> Search:
    """Return a search that has been told what the same kind of device has already measured."""
    space = space_for(layer.operator, hardware)
    search = options.search_for(space, False, seed)
    if search.history and options.recorded_tasks:
        for task in options.recorded_tasks:
            if task.operator == space.operator and _kind(task.origin.hardware) == _kind(hardware):
                search.tell(Trials(space, space.rows(task.measured), task.measured.latency_s))
    return search


def _kind(hardware: object) -> tuple[object, ...]:
    """Return what a bundle's target has in common with the devices that it may be run on."""
    if isinstance(hardware, GpuTarget):
        return hardware.api, hardware.capability
    if isinstance(hardware, CpuTarget):
        return hardware.isa, hardware.threads
    return ()


def _choose(search: Search, count: int) -> Candidates:
    if not len(batch := search.ask(count)):
        raise ValueError(f"{search.space.operator.name} has no config left to measure")
    return batch + search.trials.fastest(
        2
    )  # which the new ones must beat when they are re-measured


def _build_task(layer: LayerWorkload, search: Search, count: int, files: _CodeFiles) -> TaskEntry:
    from tunerlab.compiler import cross  # imports TVM

    space = search.space
    assert isinstance(space, PlannedSpace)
    batch = _choose(search, count)
    programs = [
        cross.program(space, config).map(files.add).to_json()
        for config in progress_bar(batch, layer.name)
    ]
    scores = search.predict(batch).tolist()
    return TaskEntry(
        workload=layer.describe(),
        configs=list(batch),
        predicted=[score if np.isfinite(score) else None for score in scores],
        programs=programs,
        strategy=registry.name_of(search.strategy),
        cost_model=registry.name_of(search.model),
    )
