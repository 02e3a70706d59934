#!/usr/bin/env bash
# launch/torchrun.sh [key=value ...] runs `distgnn train` under torchrun. Start it once on each host:
#
#   NPROC=4 launch/torchrun.sh experiment=ngcf_gowalla
#   NNODES=2 ENDPOINT=host0:29400 NPROC=4 MAX_RESTARTS=3 launch/torchrun.sh run.dir=/shared/runs/a
#
# NPROC is the ranks on this host: a number, or `gpu` for one per GPU. NNODES may be a range, such as 1:4.
# TORCHRUN_OPTIONS has any others of torchrun's, and DISTGNN_PYTHON names the interpreter.
#
# Plain `torchrun` takes the same options. The module below differs from it only at the end: it passes SIGUSR1 on, and
# returns the ranks' own message and status.
set -euo pipefail

if [ "${NNODES:-1}" = 1 ]; then
  hosts=(--standalone --local-addr=localhost)
else
  hosts=(--nnodes="$NNODES" --rdzv-backend=c10d --rdzv-id=distgnn
    --rdzv-endpoint="${ENDPOINT:?set it to one of the hosts and a free port, as in host0:29400}")
  export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # or an agent that is started again waits in vain for the store's address
fi
export TORCH_CPP_LOG_LEVEL=${TORCH_CPP_LOG_LEVEL:-ERROR}
read -ra options <<<"${TORCHRUN_OPTIONS:-}"

exec "${DISTGNN_PYTHON:-python3}" -m distgnn.launchers.torchrun "${hosts[@]}" --nproc-per-node="${NPROC:-1}" \
  --max-restarts="${MAX_RESTARTS:-0}" "${options[@]}" -m distgnn train "$@"
