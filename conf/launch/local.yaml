_target_: distgnn.distributed.Local
nproc: null  # ranks on this host; null is one per GPU, or one; torchrun's own count overrides it
device: auto  # auto, cpu or cuda
backend: auto  # of the operators: auto, torch, or triton, which makes it an error if a GPU cannot use Triton
threads: null  # per rank; null divides the cores among the ranks
timeout: 600  # seconds that a rank may keep the others waiting
max_restarts: 0  # how often to start the ranks again after one fails
