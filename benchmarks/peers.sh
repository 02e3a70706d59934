#!/usr/bin/env bash
# Create the environments of the peers that cannot share ours, under .peers/. Those that exist are kept.
set -euo pipefail
cd "$(dirname "$0")/.."

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
  echo "The peers come from conda-forge. Install micromamba, mamba or conda." >&2
  exit 2
}
if nvidia-smi -L >/dev/null 2>&1; then build=cuda; else build=cpu; fi

create() {
  local prefix=$PWD/.peers/$1
  shift
  [ -e "$prefix/.complete" ] && return
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge python=3.11 psutil "$@"
  touch "$prefix/.complete"
}

if [ "$build" = cuda ]; then dgl='dgl=2.3.0=cuda*py311*'; else dgl='dgl=2.3.0=py311*'; fi
create graphbolt "$dgl" 'torchdata<0.10' pandas pydantic pyyaml
create pyg "pyg-lib=*=$build*" pytorch_geometric pytorch_sparse lightning
