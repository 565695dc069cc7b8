"""Where a Python keeps its packages, as JSON. Any Python 3 can run it."""

import json
import os
import sys

print(
    json.dumps(
        {
            "version": ".".join(map(str, sys.version_info[:3])),
            "machine": os.uname()[4],
            "prefix": sys.prefix,
            "folders": [folder for folder in sys.path if os.path.isdir(folder)],
        }
    )
)
