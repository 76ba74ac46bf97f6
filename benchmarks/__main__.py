"""Every benchmark, or those named: python -m benchmarks [NAME ...]. Run nothing beside it."""

import argparse
import sys
from importlib import import_module

import torch

import tunerlab as tl

BENCHMARKS = {
    "tuning-time": "tuning_time.against_metaschedule",
    "convolutions": "kernels.convolutions",
    "products": "kernels.products",
    "winograd-guard": "guard.cost",
    "learning": "learning.against_random_search",
    "responsiveness": "responsiveness.start_and_end",
    "template-rate": "user_kernels.trials_a_second",
    "template-learning": "user_kernels.learning",
    "functions": "user_kernels.against_metaschedule",
    "export-library": "exporting.library",
    "export-database": "exporting.database",
    "range-time": "ranges.tuning_time",
    "range-static": "ranges.against_static",
    "range-libraries": "ranges.against_libraries",
    "range-learned": "ranges.against_learned",
    "range-unmeasured": "ranges.unmeasured",
    "range-patching": "ranges.patching",
    "range-overhead": "ranges.overhead",
    "models": "models.against_peers",
    "models-budget": "models.against_longer_tuning",
    "generate": "generating.against_eager",
    "models-batch": "models.batch_of_eight",
    "models-metaschedule": "metaschedule_model.whole_model",
    "gpu-opencl": "gpus.on_opencl",
    "gpu-cuda": "gpus.on_cuda",
    "gpu-resources": "gpus.resources",
    "gpu-speed": "gpus.against_vendor",
    "remote": "remote.against_local",
    "remote-feed": "remote.feeding",
    "counts": "counts.across_devices",
    "constants": "constants.held_out",
    "data-card": "data_card.figures",
    "first-trials": "first_trials.on_a_new_network",
    "accuracy": "accuracy.held_out",
    "pruning": "accuracy.pruned",
    "devices": "papers.held_out_devices",
    "autotvm": "papers.across_workloads",
    "networks": "papers.whole_networks",
    "networks-parts": "papers.parts_on_networks",
    "replaying": "replaying.speed",
    "release-speed": "release.speed",
    "release-files": "release.stored_files",
    "release-examples": "release.examples",
    "kills": "endurance.kills",
    "long-session": "endurance.long_session",
    "suspended": "endurance.suspended",
    "memory-loads": "memory.loads",
    "memory-sessions": "memory.sessions",
    "notebooks": "workshop.notebooks",
    "first-curve": "workshop.first_curve",
    "first-picture": "dashboard.first_picture",
    "latency": "dashboard.latency",
    "large": "dashboard.large",
    "watching": "dashboard.watching",
    "random-acts": "random_acts.many",
    "stop": "random_acts.stop_while_waiting",
    "no-budget": "convergence.with_no_budget",
    "disturbance": "dashboard.disturbance",
    "report": "report.many_runs",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
parser.add_argument("--seconds", type=float, default=30, help="of tuning for each kernel")
parser.add_argument("--seed", type=int, default=0, help="draws the products' shapes")
parser.add_argument("--seeds", type=int, default=10, help="of each replay")
parser.add_argument("--operators", nargs="+", help="only these ranges or functions")
parser.add_argument("--models", nargs="+", help="only these, such as resnet-18")
parser.add_argument("--model-seconds", type=float, default=20, help="of tuning for each model")
parser.add_argument("--python", default=sys.executable, help="that runs the notebooks")
parser.add_argument("--commit", default="8d0e869", help="the release to compare with")
options = parser.parse_args()
if unknown := set(options.names) - set(BENCHMARKS):
    parser.error(f"no benchmark is called {', '.join(unknown)}")
print(tl.CPU().hardware.name)
torch.set_num_threads(tl.CPU().hardware.threads)  # under a quota it would take the host's cores
for name in options.names or BENCHMARKS:
    print(f"\n{name}", flush=True)
    module, function = BENCHMARKS[name].split(".")
    getattr(import_module(f"benchmarks.{module}"), function)(options)
