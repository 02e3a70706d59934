"""What our launcher starts as each rank."""

import sys

from distgnn.environment import settle

if __name__ == "__main__":
    settle()
    from distgnn.config.schema import Origin, check
    from distgnn.distributed.launcher import serve
    from distgnn.jobs.report import show_logs
    from distgnn.jobs.train import train

    show_logs()
    sys.exit(serve(lambda job: train(check(job["plain"], Origin(**job["origin"])))))
