name: accelenv-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  # PyPI's x86-64 torch is always a CUDA build.
  - pytorch=2.10.0=cpu_mkl*
  - torchvision=0.25.0=cpu*
  - pip:
      - tensorflow-cpu==2.20.0
      - jax==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
