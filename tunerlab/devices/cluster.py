"""A Ray cluster's devices. Ray is optional, so it and `nodes` are imported only when used."""

import copy
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tunerlab.devices.pool import DevicePool, spread
from tunerlab.history.history import History
from tunerlab.history.reading import as_history
from tunerlab.measure.interface import Cancelled, Device

Kind = str | Callable[[], Device]


class Cluster:
    """Joins a running Ray cluster, at `address` or else on this machine. It starts none.

    Each of `kinds` is looked for on every node: a device's name, or a function that makes a device
    there, such as `functools.partial(tl.CPU, isa="avx2")`. `devices` has one for each kind of
    hardware that was found, made of all the nodes that have it.
    """

    def __init__(
        self, address: str = "auto", kinds: Kind | list[Kind] | tuple[Kind, ...] = "cpu"
    ) -> None:
        try:
            import ray
        except ImportError:
            raise RuntimeError("Ray is not installed; install the extra `ray`") from None
        from tunerlab.devices import nodes

        if not ray.is_initialized():
            ray.init(address, log_to_driver=False)
        ray_nodes = [node for node in ray.nodes() if _cores(node)]
        self._cores = sum(map(_cores, ray_nodes))
        found, reasons = nodes.open_all(
            ray_nodes, kinds if isinstance(kinds, list | tuple) else [kinds]
        )
        if not found:
            raise RuntimeError(f"no node has {kinds!r}. " + "; ".join(dict.fromkeys(reasons)))
        by_hardware: dict[str, list[Device]] = {}
        for node in found:
            by_hardware.setdefault(node.hardware.name, []).append(node)
        self.devices = list(map(DevicePool, by_hardware.values()))

    def __repr__(self) -> str:
        return f"<cluster of {', '.join(map(repr, self.devices))}>"

    def only(self) -> DevicePool:
        """Return its one kind of device. Raises `ValueError` if it has several."""
        if len(self.devices) > 1:
            raise ValueError(
                f"{self!r} has several kinds of device; pass one of cluster.devices, or tune on "
                "them all with cluster.tune(...)"
            )
        return self.devices[0]

    def tune(
        self,
        workload: Any,
        example_inputs: Any = None,
        *,
        path: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> History:
        """Run `tl.tune` on every kind of device at once. Each session is stored under `path`."""
        from tunerlab.tuning import api
        from tunerlab.tuning.progress_bar import watch

        sessions = []
        try:
            for device in self.devices:
                folder_name = re.sub(r"\W+", "-", device.hardware.name).strip("-")
                # Plug-ins have state, so each session gets its own copies.
                plug_ins = {name: options.get(name) for name in ("strategy", "cost_model")}
                session_options: dict[str, Any] = options | copy.deepcopy(plug_ins)
                session_options |= {"device": device, "path": path and Path(path, folder_name)}
                sessions.append(api.start(workload, example_inputs, **session_options))
            for session in sessions:
                watch(session)
                if session.state == "stopped":
                    break
        finally:
            for session in sessions:
                session.stop()
        return as_history(sessions)

    def map(
        self,
        function: Callable[..., Any],
        jobs: Sequence[tuple[Any, ...]],
        device: DevicePool | None,
    ) -> Iterator[tuple[int, Any]]:
        """Yield each job's position with the result of `function(device, *job)`, as they end.

        With a `device`, a job has one of its nodes to itself, and gets that node's device. With
        None, it runs on any core.
        """
        import ray

        from tunerlab.devices.nodes import unwrapping_errors

        remote_call = ray.remote(max_retries=3)(_call)

        def on_any_core(core: int, share: list[int], _: Cancelled) -> Iterator[tuple[int, Any]]:
            for i in share:
                with unwrapping_errors("a node"):
                    result = ray.get(remote_call.remote(function, None, *jobs[i]))
                yield i, result

        def on_node(node: Any, share: list[int], _: Cancelled) -> Iterator[tuple[int, Any]]:
            for i in share:
                yield i, next(node.stream("call", lambda: False, function, *jobs[i]))

        if device is None:
            return spread(len(jobs), list(range(self._cores)), on_any_core)
        return spread(len(jobs), list(device.members), on_node)


def _cores(ray_node: dict[str, Any]) -> int:
    return int(ray_node["Resources"].get("CPU", 0))


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)
