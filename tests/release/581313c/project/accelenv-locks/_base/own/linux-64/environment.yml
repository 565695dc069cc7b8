# Written by `accelenv lock` from pyproject.toml, which is the file to edit.
channels:
- forge
dependencies:
- python=3.11
- pyengine
- pip:
  - trainer
  - helper==0.9
