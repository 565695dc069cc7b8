name: accelenv-ipex
channels:
  - conda-forge
dependencies:
  # conda-forge builds torchvision 0.23 against torch 2.8 for this Python.
  - python=3.13
  - pip
  # The extension ends the process when it is imported with any other torch.
  - pytorch=2.8.0=cpu_mkl*
  - torchvision=0.23.0=cpu*
  - pip:
      - intel-extension-for-pytorch==2.8.0
      - keras==3.16.0
      - ipykernel
      - pytest
