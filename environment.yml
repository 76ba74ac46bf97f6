# What pyproject.toml asks for. Afterwards: pip install --no-deps .
name: tunerlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - anywidget>=0.9
  - cachetools>=5.3
  - cloudpickle
  - filelock>=3.13
  - ipywidgets>=8.1
  - jupyterlab>=4.4
  - numpy>=2,<2.6
  - orjson>=3.10
  - pandas>=2.2
  - plotly>=6
  - pooch>=1.8
  - psutil>=6
  - pyarrow>=17
  - pytorch-cpu>=2.13,<2.17
  - safetensors>=0.4
  - scipy>=1.14
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - typer>=0.15
  - voila>=0.5.11
  - pip
  - pip:
      - apache-tvm==0.27.0.post1
      - apache-tvm-ffi==0.1.14.post1
      - xgboost-cpu>=3; sys_platform != 'darwin'
      - xgboost>=3; sys_platform == 'darwin'
