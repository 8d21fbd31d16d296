# conda env create -f environment.yml     (from this folder, on a machine with an NVIDIA GPU)
name: gpu-restore
channels:
  - rapidsai
  - conda-forge
dependencies:
  - python>=3.12
  - cuda-version>=12.2,<14
  - cupy>=14
  - cucim>=26.10
  - cuml>=26.10
  - dask-cuda>=26.10
  - pip
  - pip:
      - .
