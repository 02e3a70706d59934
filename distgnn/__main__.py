"""`python -m distgnn`, and `torchrun -m distgnn`."""

import sys

from distgnn.cli import main

if __name__ == "__main__":
    sys.exit(main())
