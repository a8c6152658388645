#!/usr/bin/env bash
# A Ray node on each allocated machine, and a study on the first. From an activated environment:
#   sbatch cluster/slurm.sbatch sensitivity --dataset cub --data /data/cub --out "$SCRATCH/cub"
# Submit the same line again to resume.
#SBATCH --job-name=recem
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0
# The token lands in ~/.ray, which every node sees in a shared home.
ray get-auth-token --generate >/dev/null

mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address="${hosts[0]}:$port"
gpus=${SLURM_GPUS_ON_NODE:-0}

node() {
  local host=$1
  shift
  srun --overlap --nodes=1 --ntasks=1 --nodelist="$host" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" "$@" &
}

wait_for_nodes() {
  for _ in $(seq 60); do
    if timeout 30 python -c '
import sys, ray
ray.init(sys.argv[1], logging_level="ERROR")
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]))' "$address" "$1" 2>/dev/null; then
      return
    fi
    sleep 5
  done
  echo "Only some of $1 Ray nodes came up." >&2
  exit 1
}

node "${hosts[0]}" --head --port="$port"
wait_for_nodes 1
for host in "${hosts[@]:1}"; do
  node "$host" --address="$address"
done
wait_for_nodes "${#hosts[@]}"

# exec, so that Slurm's warning reaches the study. The nodes end with the job.
exec recem run "$@" --address "$address"
