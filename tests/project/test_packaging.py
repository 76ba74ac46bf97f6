"""What is installed, and what the set-up files ask for."""

import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import yaml

import tunerlab as tl
import tunerlab_widgets
from tunerlab_widgets import figures, workshop

ROOT = Path(__file__).parents[2]
PYTHON = (ROOT / ".python-version").read_text().strip()
HOMES = {"tunerlab": "tunerlab", "notebooks": "tunerlab_notebooks"}
HOMES |= {"widgets/tunerlab_widgets": "tunerlab_widgets"}


def test_conda_and_binder_ask_for_what_pyproject_does():
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    *conda, pip = yaml.safe_load((ROOT / "binder/environment.yml").read_text())["dependencies"]
    listed = [name.replace("pytorch-cpu", "torch") for name in (*conda, *pip["pip"])]
    assert sorted(listed) == sorted([*wanted, "pip", f"python={PYTHON}"])


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    for folder in HOMES:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*cache*"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    kinds = (".py", ".ipynb", ".md", ".c", ".js", ".css", ".gz", ".typed")
    expected = {
        f"{package}/{path.relative_to(tmp_path / folder).as_posix()}"
        for folder, package in HOMES.items()
        for path in (tmp_path / folder).rglob("*")
        if path.suffix in kinds and ".ipynb_checkpoints" not in path.parts
    }
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    assert expected <= set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())


def test_the_runtime_alone_loads_and_runs_saved_functions():
    whole, runtime = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "runtime")
    )
    assert all(runtime[key] == whole[key] for key in ("name", "version", "requires-python"))
    assert set(runtime["dependencies"]) < set(whole["dependencies"])
    others = (
        set(whole["dependencies"]) - set(runtime["dependencies"]) - {"filelock>=3.13"}
    )  # torch's
    missing = [re.match(r"[a-z]+", name)[0] for name in others]
    script = f"""
import sys
sys.modules.update(dict.fromkeys({missing}))
import torch, tunerlab as tl
from tunerlab.core.sizes import bounds
for path in sys.argv[1:]:
    fast = tl.load(path)
    interface = getattr(fast.executable, "interface", None)
    shapes = interface.patterns if interface else fast.executable.input_shapes
    inputs = [torch.randn([bounds(n)[1] for n in shape]) for shape in shapes]
    if interface:
        named = interface.signature.arguments(inputs)
        fast(**dict.fromkeys(interface.signature.extras) | named)
    else:
        fast(*inputs)
"""
    saved = sorted(ROOT.glob("tests/formats/*/*.tunerlab"))
    assert len(saved) > 3
    subprocess.run([sys.executable, "-c", script, *saved], check=True)


def test_the_reference_names_all_that_is_public():
    text = (ROOT / "docs/reference.md").read_text()
    names = [*tl.__all__, *tunerlab_widgets.__all__, *figures.__all__]
    names += [name for name in dir(tl.Session) if not name.startswith("_")]
    assert [name for name in names if f"{name}`" not in text and f"{name}(" not in text] == []


def test_every_kind_of_laptop_has_the_surveys_configs():
    for isa in ("avx512", "avx2", "sse", "neon"):
        device = tl.CPU(1)
        device.hardware = type(device.hardware)("a laptop", isa, 1)
        space = device.space(workshop.SURVEYED)
        rows, exists = space.resolve(space.rows(workshop.SURVEY))
        assert exists.all()
        assert list(tl.Candidates(space, rows)) == workshop.SURVEY


def test_a_class_of_identical_laptops_is_pooled_by_name(tmp_path):
    workshop.survey("seat 0", tmp_path)
    for seat in range(1, 30):
        shutil.copytree(tmp_path / "seat 0", tmp_path / f"seat {seat}")
    (picture,) = figures.same_configs(workshop.pooled(tmp_path)).data
    assert [len(row) for row in picture.z] == [24] * 30
    assert all(max(row) == 1 for row in picture.z)
