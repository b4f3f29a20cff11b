name: gpuprof-lessons
channels:
  - conda-forge
dependencies:
  - python=3.12
  - jupyterlab>=4.2
  - distributed>=2024.8
  - pyopencl>=2025.2
  - pytorch-cpu=2.13  # lesson 8
  - pocl-cpu
  - binutils  # PoCL links each kernel with `ld`
  - pip
