# Written by `accelenv lock` from pyproject.toml, which is the file to edit.
channels:
- forge
dependencies:
- python=3.11
- pyengine
- debugger
- pip:
  - extra==1.0
  - linter==1.0
  - plugin==1.0
  - trainer==1.0
