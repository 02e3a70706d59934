_target_: distgnn.distributed.Slurm
nodes: 1  # hosts to allocate
gpus: 0  # per node: a number, or a type and a number such as a100:4
cpus: null  # per node; null, here and below, is the cluster's default
memory: null  # per node, such as 64G
partition: null  # the queue
account: null  # to charge
time: null  # minutes, or "4:00:00" (in a YAML file, with the quotes)
warning: 180  # seconds before the time limit at which the job saves and requeues
setup: []  # lines to run first, such as ['module load cuda']
directives: []  # more options of sbatch, such as ['--qos=long']
dry_run: false  # print the script, and submit nothing
wait: false  # wait for the job, and return its status
nproc: null  # ranks per node; null is one per allocated GPU, or one
device: auto  # auto, cpu or cuda
backend: auto  # of the operators: auto, torch, or triton, which makes it an error if a GPU cannot use Triton
threads: null  # per rank; null divides the cores among the ranks
timeout: 600  # seconds that a rank may keep the others waiting
max_restarts: 0  # how often to start the ranks again after one fails
