name: accelenv-mps
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.10.0
      - torchvision==0.25.0
      # Without tensorflow-metal, which doesn't load with a TensorFlow after 2.18.
      - tensorflow==2.20.0
      - jax==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
