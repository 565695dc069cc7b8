name: accelenv-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      # On Arm, these releases of torch and tensorflow are CPU builds.
      - torch==2.10.0
      - torchvision==0.25.0
      - tensorflow==2.20.0
      - jax==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
