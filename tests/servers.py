"""A real RPC server and a real Ray cluster, on loopback. The benchmarks use these too."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def kill(process):
    for own in [process, *process.children(recursive=True)] if process.is_running() else ():
        with suppress(psutil.Error):
            own.kill()


@contextmanager
def rpc_server(port, command=("tunerlab", "serve")):
    process = psutil.Popen(
        [sys.executable, "-um", *command, "--port", str(port)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        assert any(f"127.0.0.1:{port}" in line for line in process.stdout)
        yield process
    finally:
        kill(process)
        process.wait()
        process.stdout.close()


@contextmanager
def ray_cluster(nodes):
    """The head has no cores, so it takes no work, and any other node may be killed."""
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which keeps to loopback
        "RAY_health_check_period_ms": "500",
    }
    import ray
    from ray.cluster_utils import Cluster

    small = {"node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20, "num_gpus": 0}
    small |= {"include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=small | {"num_cpus": 0})
    try:
        cluster.workers = [cluster.add_node(num_cpus=1, **small) for _ in range(nodes)]
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
