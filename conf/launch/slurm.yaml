_target_: distgnn.launchers.Slurm
nodes: 1  # hosts to allocate
gpus: 0  # GPUs per node: a number, or a type and a number such as a100:4
cpus: null  # CPUs per node; null: the cluster's default, but at least one per thread of each rank
memory: null  # memory per node, such as 64G; null: the cluster's default
partition: null  # the partition to submit to; null: the cluster's default
account: null  # the account to charge
time: null  # time limit: minutes, or "4:00:00" (in a YAML file, with the quotes)
warning: 180  # seconds before the time limit at which the job saves and requeues
setup: []  # shell lines to run first, such as ['module load cuda']
directives: []  # more options for sbatch, such as ['--qos=long']
dry_run: false  # print the script, and submit nothing
wait: false  # wait for the job, and exit with its status
nproc: null  # ranks per node; null: one per allocated GPU, or else one
device: auto  # auto, cpu or cuda
backend: auto  # operator backend: auto, torch, or triton, which fails if Triton does not work on a GPU
threads: null  # threads per rank; null divides the cores among the ranks
timeout: 600  # seconds that one rank may keep the others waiting
max_restarts: 0  # how often to restart the ranks after a failure
