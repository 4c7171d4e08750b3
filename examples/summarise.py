"""Rank the results that train.py saved in a folder."""

import json
import sys
from pathlib import Path

results = [json.loads(path.read_text()) for path in Path(sys.argv[1]).glob("*.json")]
results.sort(key=lambda result: result["loss"])
for result in results:
    print(f"{result['loss']:8.4f}  {result['name']}")
print(f"Best: {results[0]['name']}")
