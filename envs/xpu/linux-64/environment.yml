name: accelenv-xpu
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - pip:
      - --extra-index-url https://download.pytorch.org/whl/xpu
      - torch==2.10.0+xpu
      - torchvision==0.25.0+xpu
      - triton-xpu==3.6.0
      # No TensorFlow that Keras 3 accepts runs on an Intel GPU.
      - tensorflow-cpu==2.20.0
      - jax==0.12.1
      - keras==3.16.0
      - ipykernel
      - pytest
