"""The name under which users' copies of the first release's launch scripts start `distgnn.launchers.torchrun`."""

import sys

from distgnn.launchers.torchrun import main

if __name__ == "__main__":
    sys.exit(main())
