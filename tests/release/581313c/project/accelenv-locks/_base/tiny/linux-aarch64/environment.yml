channels:
  - forge
dependencies:
  - python=3.11
  - pyengine
  - pip:
      - trainer
