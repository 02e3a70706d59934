#!/usr/bin/env bash
# Train into <root>/<date> from last night's run, write its recommendations, and then point <root>/latest at it.
#
#   launch/nightly.sh /srv/recs data=interactions data.path=log.csv train.refit=true
#
# With train.refit=true each phase goes on from last night's same phase, so no model is validated on pairs that it saw.
# If last night's run no longer fits, tonight's starts from scratch. After a failure `latest` is unchanged, and the same
# command continues. It is a failure if the model loses to its baseline, or serves under half of last night's users.
#
#   NIGHT    the folder's name; by default today's date
#   K        the length of the lists; by default 10
#   FORCE=1  move `latest` even if the model fails that check
set -euo pipefail

root=${1:?usage: nightly.sh <root folder> [key=value ...]}
shift
night=${NIGHT:-$(date +%F)}
mkdir -p "$root"
root=$(cd "$root" && pwd -P)
run=$root/$night

# A value in double quotes is plain text to Hydra, once its own quotes and interpolations are escaped.
text() {
  local value=${1//\"/\\\"}
  printf '"%s"' "${value//\$\{/\\\$\{}"
}

train() { distgnn train "$@" "run.dir=$(text "$run")"; }

has_checkpoint() {
  set -- "$run"/checkpoints/step-*
  [ -e "$1" ]
}

# Once tonight's run has a checkpoint, its start is fixed: a repeat asks for the same run, even if the link has moved.
previous=$root/.$night.previous
cold=$root/.$night.cold
if ! has_checkpoint; then
  rm -f "$cold"
  latest=$(readlink "$root/latest" || true)
  [ "$latest" = "$night" ] || echo "$latest" >"$previous"
fi
parent=$(cat "$previous" 2>/dev/null || true)
case $parent in "" | /*) ;; *) parent=$root/$parent ;; esac

if [ -z "$parent" ]; then
  train "$@"
elif [ ! -e "$cold" ]; then
  status=0
  train "$@" "train.init_from=$(text "$parent")" || status=$?
  # Status 2 is a refusal. If the parent was not its cause, the next command is refused too.
  if [ $status = 2 ] && ! has_checkpoint; then
    echo "Training from $parent was refused, so $run tries a cold start, from random weights." >&2
    touch "$cold"
  elif [ $status != 0 ]; then
    exit $status
  fi
fi
if [ -e "$cold" ]; then
  train "$@" train.init_from=null
  echo "Warning: $run started cold, because $parent no longer fits." >&2
fi

# A job that was only queued may have left checkpoints in an earlier attempt, and `recommend` would answer from those.
if [ ! -s "$run/metrics.json" ]; then
  echo "$run has not finished, so $root/latest is unchanged. With launch=slurm, add launch.wait=true." >&2
  exit 1
fi
compared=("$run")
[ -n "$parent" ] && [ -s "$parent/metrics.json" ] && compared+=("$parent")
if ! distgnn check "${compared[@]}" && [ "${FORCE:-}" != 1 ]; then
  echo "$root/latest is unchanged. Mend the data, delete $run, and run this again. To accept the model, set FORCE=1." >&2
  exit 1
fi
distgnn recommend "run.dir=$run" "k=${K:-10}" "out=$run/recommendations.parquet"

ln -sfn "$night" "$root/.latest.new"
mv -T "$root/.latest.new" "$root/latest"
