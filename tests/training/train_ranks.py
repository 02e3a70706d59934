"""Run under torchrun: train each run that a JSON file lists."""

import json
import sys
from pathlib import Path

import distgnn

if __name__ == "__main__":
    for options in json.loads(Path(sys.argv[1]).read_text()):
        distgnn.train(options)
