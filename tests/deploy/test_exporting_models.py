"""A whole model as a library, in a process that has only TVM's runtime."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from modules import Lambda, compiled
from torch import nn
from torch.export import Dim

import tunerlab as tl

pytestmark = pytest.mark.usefixtures("no_grad")
_CHECK = """
import sys, numpy as np, tvm
sys.modules["torch"] = sys.modules["tunerlab"] = None
main = tvm.runtime.load_module("model.so")["main"]
for name in sys.argv[2:]:
    arrays, count = list(np.load(name).values()), int(sys.argv[1])
    outputs = [np.full_like(x, np.nan) for x in arrays[count:]]
    main(*arrays[:count], *outputs)
    for ours, theirs in zip(outputs, arrays[count:]):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)
"""


def run_library(folder, *calls):
    """Each call is the inputs and the outputs that they should give."""
    for i, (inputs, outputs) in enumerate(calls):
        np.savez(folder / f"{i}.npz", *(x.contiguous().numpy() for x in (*inputs, *outputs)))
    arguments = str(len(calls[0][0])), *(f"{i}.npz" for i in range(len(calls)))
    command = [sys.executable, "-c", _CHECK, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr


def test_a_loaded_network_runs_on_each_batch_and_on_an_outlier(tmp_path):
    def forward(stem, conv, x):
        y = torch.cat([y := stem(x).relu(), conv(y)], 1)
        return nn.functional.interpolate(y, scale_factor=2.0), y.mean((2, 3))

    model = Lambda(forward, nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 3, padding=1))
    inputs = [torch.randn(batch, 3, 12, 12) for batch in (1, 3, 2)]
    inputs[2][0, 0, 0, 0] = 1e7
    winograd = {"algorithm": "winograd"}
    compiled(model, inputs[:1], [{0: Dim("b", max=3)}], restrict=winograd).save(tmp_path / "fast")
    tl.load(tmp_path / "fast").export_library(tmp_path / "model.so")
    assert not run_library(tmp_path, *(([x], model(x)) for x in inputs))


def test_bert_runs_with_its_mask_and_refuses_a_bad_index(tmp_path):
    size = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 40, "vocab_size": 99}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, **size))
    ids, mask = torch.randint(99, (2, 9)), (torch.arange(9) < torch.tensor([[9], [4]])).long()
    compiled(model, (ids, mask)).export_library(tmp_path / "model.so")
    outputs = model(ids, mask).to_tuple()
    errors = run_library(tmp_path, ([ids, mask], outputs), ([ids + 99, mask], outputs))
    assert "the embedding has 99 rows" in errors.splitlines()[-1]


def test_a_step_that_needs_pytorch_is_named(tmp_path):
    model = Lambda(lambda linear, x: linear(x.cumsum(1)), nn.Linear(8, 8))
    with pytest.raises(ValueError, match="there is no kernel for cumsum"):
        compiled(model, (torch.randn(2, 8),)).export_library(tmp_path / "model.so")
    assert not list(tmp_path.iterdir())
