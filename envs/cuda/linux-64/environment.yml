name: accelenv-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      # The newest releases that agree on one CUDA. A newer torch brings CUDA 13 wheels, which
      # overwrite the CUDA 12 libraries that TensorFlow needs.
      - torch==2.10.0
      - torchvision==0.25.0
      - tensorflow[and-cuda]==2.20.0
      - jax[cuda12]==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
