"""`python -m distgnn.launchers.torchrun` is torchrun, with the same options, for the scripts in launch/.

It ends with its ranks' message and exit status, where torchrun prints its own traceback and always returns 1.
"""

import os
import signal
import sys

from torch.distributed import DistError, run
from torch.distributed.elastic.rendezvous import RendezvousError

from distgnn.launchers.local import TORCH_HANDLES, save_seconds, supervised
from distgnn.system.errors import RunError, UserError
from distgnn.system.failures import REPORTS


def main() -> int:
    options = run.parse_args(None)
    options.signals_to_handle = TORCH_HANDLES
    # A host that joins must wait until the others have saved. The user's own value comes later, and so wins.
    waiting = f"join_timeout={max(save_seconds() + 120, 600)}"
    options.rdzv_conf = ",".join(filter(None, [waiting, options.rdzv_conf]))
    try:
        with supervised() as folder:
            os.environ[REPORTS] = str(folder)
            options.log_dir = options.log_dir or str(folder)
            run.run(options)
    except (RendezvousError, DistError) as error:
        print(f"The hosts did not all meet, or the first of them is gone: {error}", file=sys.stderr)
        return RunError.status
    except (UserError, RunError) as error:
        print(error, file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
