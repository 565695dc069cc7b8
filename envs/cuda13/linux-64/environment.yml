name: accelenv-cuda13
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - torch==2.16.0
      - torchvision==0.29.2
      # TensorFlow has no CUDA 13 build, and its CUDA 12 libraries would overwrite torch's.
      - tensorflow-cpu==2.22.0
      - jax[cuda13]==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
