# Written by `accelenv lock` from pyproject.toml, which is the file to edit.
channels:
- forge
dependencies:
- python=3.11
- pyengine
- pip:
  - plugin==1.0
  - trainer==1.0
