_target_: distgnn.launchers.Local
nproc: null  # ranks on this host; null: one per GPU, or else one; under torchrun, its own count applies
device: auto  # auto, cpu or cuda
backend: auto  # operator backend: auto, torch, or triton, which fails if Triton does not work on a GPU
threads: null  # threads per rank; null divides the cores among the ranks
timeout: 600  # seconds that one rank may keep the others waiting
max_restarts: 0  # how often to restart the ranks after a failure
