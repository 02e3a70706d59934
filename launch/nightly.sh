#!/usr/bin/env bash
# Train into <root>/<date> from last night's run, write its recommendations, and then point <root>/latest at it.
#
#   launch/nightly.sh /srv/recs data=interactions data.path=log.csv train.refit=true
#
# With train.refit=true each phase goes on from last night's same phase, so no model is validated on pairs that it saw.
# NIGHT names the folder (default: today's date) and K the length of the lists (default: 10). After a failure `latest`
# is unchanged, and the same command continues.
set -euo pipefail

root=${1:?usage: nightly.sh <root folder> [key=value ...]}
shift
night=${NIGHT:-$(date +%F)}
mkdir -p "$root"
root=$(cd "$root" && pwd -P)

# A value in double quotes is plain text to Hydra, once its own quotes and interpolations are escaped.
text() {
  local value=${1//\"/\\\"}
  printf '"%s"' "${value//\$\{/\\\$\{}"
}

# Tonight's start is fixed by the first attempt, so that a repeat asks for the same run even after the link has moved.
previous=$root/.$night.previous
[ -e "$previous" ] || (readlink "$root/latest" || true) >"$previous"
start=()
[ -s "$previous" ] && start=("train.init_from=$(text "$root/$(cat "$previous")")")

distgnn train "$@" "run.dir=$(text "$root/$night")" ${start[@]+"${start[@]}"}
# A job that was only queued may have left checkpoints in an earlier attempt, and `recommend` would answer from those.
if [ ! -s "$root/$night/metrics.json" ]; then
  echo "$root/$night has not finished, so $root/latest is unchanged. With launch=slurm, add launch.wait=true." >&2
  exit 1
fi
distgnn recommend "run.dir=$root/$night" "k=${K:-10}" "out=$root/$night/recommendations.parquet"

ln -sfn "$night" "$root/.latest.new"
mv -T "$root/.latest.new" "$root/latest"
