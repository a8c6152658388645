#!/usr/bin/env bash
# Runs a study on a cluster's head, where it outlives your login:
#   cluster/submit.sh http://127.0.0.1:8265 sensitivity --dataset cub --data /data/cub --out /data/runs/cub
# Paths are the head's. Make --out absolute, or a URI.
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "Usage: $0 DASHBOARD_URL STUDY [FLAG...]" >&2
  exit 2
fi
dashboard=$1
shift

ray job submit --address "$dashboard" --no-wait -- recem run "$@" --address auto
