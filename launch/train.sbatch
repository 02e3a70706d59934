#!/bin/bash
# sbatch [--nodes=2 --gres=gpu:4 --cpus-per-task=32 --time=4:00:00] launch/train.sbatch [key=value ...]
#
# Runs `distgnn train` with one torchrun per node and a rank per allocated GPU. Three minutes before the time limit the
# ranks save, and the job goes back into the queue to continue at that step. DISTGNN_PYTHON names the interpreter.
#SBATCH --job-name=distgnn
#SBATCH --ntasks-per-node=1
#SBATCH --output=distgnn-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
# Set-up lines, such as `module load cuda`, go here.

python=${DISTGNN_PYTHON:-python3}
export SLURM_EXPORT_ENV=ALL  # srun would else inherit sbatch's --export=NONE, and lose the PATH and the set-up
export TORCH_CPP_LOG_LEVEL=${TORCH_CPP_LOG_LEVEL:-ERROR}
for argument; do
  case $argument in
    launch.nproc=[0-9]*) DISTGNN_NPROC=${argument#*=} ;;
    launch.max_restarts=[0-9]*) DISTGNN_MAX_RESTARTS=${argument#*=} ;;
  esac
done

# The warning reaches this shell alone, and srun passes it on. SIGTERM (scancel, pre-emption, the limit itself) reaches
# the ranks by itself, and Slurm then decides what becomes of the job. A pre-emption with a grace time spares this
# shell, which learns of it from the job's record.
step='' warned='' ended=''
trap 'warned=1; [ -z "$step" ] || kill -USR1 "$step"' USR1
trap 'ended=1' TERM

# This shell runs on the first node, so a port that is free here is free for rank 0.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(scontrol show node "$first" | sed -n 's/^ *NodeAddr=\([^ ]*\).*/\1/p')
port=$("$python" -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])') || exit

ranks=${DISTGNN_NPROC:-${SLURM_GPUS_ON_NODE:-1}}
if [ "$ranks" -gt "${SLURM_CPUS_ON_NODE:-$ranks}" ]; then
  echo "$ranks ranks share $SLURM_CPUS_ON_NODE CPU(s) of a node. Raise launch.cpus, or sbatch's --cpus-per-task."
fi

# shellcheck disable=SC2016  # each node fills in its own number and GPUs
agent='exec "$1" -m distgnn.launchers.torchrun --node-rank="$SLURM_NODEID" \
  --nproc-per-node="${2:-${SLURM_GPUS_ON_NODE:-1}}" "${@:3}"'
# The nodes end together, each with its own status. One that has not within a minute of the first is stuck.
srun --kill-on-bad-exit=0 --wait=60 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
  bash -c "$agent" agent "$python" "${DISTGNN_NPROC:-}" --nnodes="$SLURM_JOB_NUM_NODES" \
  --master-addr="${address:-$first}" --master-port="$port" --max-restarts="${DISTGNN_MAX_RESTARTS:-0}" \
  -m distgnn train "$@" &
step=$!
[ -z "$warned" ] || kill -USR1 "$step"
while kill -0 "$step" 2>/dev/null; do
  wait "$step"  # returns at each signal
done
wait "$step"
status=$?
step=''

# Slurm applies its PreemptMode, from the partition or the QOS, only to a job that outlasts its grace time.
if [ $status -ne 0 ] && scontrol show job "$SLURM_JOB_ID" | grep -q ' PreemptTime=[^N]'; then  # else it is "None"
  echo "Job $SLURM_JOB_ID was pre-empted. Slurm cancels or requeues it at the end of its grace time."
  until [ -n "$ended" ]; do sleep 1; done
fi

# 75 means saved and stopped. Above 128 the warning found processes that were still starting.
if [ -z "$ended" ] && { [ $status -eq 75 ] || { [ -n "$warned" ] && [ $status -gt 128 ]; }; }; then
  if [ "${SLURM_RESTART_COUNT:-0}" -lt "${DISTGNN_MAX_REQUEUES:-100}" ]; then
    echo "Requeueing job $SLURM_JOB_ID."
    scontrol requeue "$SLURM_JOB_ID"
  else
    echo "Job $SLURM_JOB_ID has been requeued DISTGNN_MAX_REQUEUES times. Submit it again to continue."
  fi
fi
exit $status
