# conda env create -f environment.yml     (from this folder, on a machine with an NVIDIA GPU)
name: gpu-restore
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - pip:
      - .[cuda12] # which runs on the drivers for CUDA 13 too
