"""An alias of `distgnn.launchers.torchrun`, for users' copies of the first release's launch scripts."""

import sys

from distgnn.launchers.torchrun import main

if __name__ == "__main__":
    sys.exit(main())
