#!/usr/bin/env bash
# A Ray node on each allocated machine, and a study on the first. From an activated environment:
#   sbatch --mem=64G cluster/slurm.sbatch sensitivity --dataset cub --data /data/cub --out "$SCRATCH/cub"
# Submit the same line again to resume. docs/launchers.md says more.
#SBATCH --job-name=recem
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

readonly START_SECONDS=600
readonly OBJECT_STORE_PERCENT=30 # Ray's own share
readonly LARGE_STORE_BYTES=$((10 ** 10))
readonly LONGEST_TEMPORARY_PATH=22 # the paths of Ray's sockets must fit in 107 bytes

export RAY_USAGE_STATS_ENABLED=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # or Ray holds the machines for 30 s after the job has ended
# In the environment, the token also reaches nodes that share no home with this one.
RAY_AUTH_TOKEN=$(ray get-auth-token --generate)
export RAY_AUTH_TOKEN

mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=${hosts[0]}

# Other jobs may share these machines. So this one has a folder that only its user can enter, in place of /tmp/ray.
temporary=${RAY_TMPDIR:-${TMPDIR:-/tmp}}
((${#temporary} <= LONGEST_TEMPORARY_PATH)) || temporary=/tmp
RAY_TMPDIR=$(mktemp --dry-run "$temporary/ray-XXXXXX")
export RAY_TMPDIR
# Nor does it use any of Ray's fixed ports. Three need a number, and get a free one that the system never hands out.
free_ports=$(python -c '
import psutil, random
taken = {connection.laddr.port for connection in psutil.net_connections() if connection.laddr}
print(*random.sample(sorted(set(range(20000, 32000)) - taken), 3))')
read -r port dashboard_port client_port <<<"$free_ports"
any_ports=(--min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)
export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0

address="$head:$port"
cpus=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}
gpus=${SLURM_GPUS_ON_NODE:-0}
resources=(--num-cpus="$cpus" --num-gpus="$gpus")

# Ray does not see Slurm's limit. It would size itself by the whole machine, and the job would be killed for it.
if [ -n "${SLURM_MEM_PER_GPU:-}" ]; then
  megabytes=$((SLURM_MEM_PER_GPU * gpus))
else
  megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cpus))}
fi
if ((megabytes > 0)); then # 0 is all of the machine's
  bytes=$((megabytes * 2 ** 20))
  object_store=$((bytes * OBJECT_STORE_PERCENT / 100))
  # Ray refuses a large store that does not fit in shared memory.
  shared_memory=$(($(df --output=avail --block-size=1 /dev/shm | tail -n 1) * 9 / 10))
  largest=$((shared_memory > LARGE_STORE_BYTES ? shared_memory : LARGE_STORE_BYTES))
  object_store=$((object_store < largest ? object_store : largest))
  resources+=(--object-store-memory="$object_store" --memory="$((bytes - object_store))")
fi

alive() {
  kill -0 "$1" 2>/dev/null
}

# Lasts as long as the host's Ray node. $$ is this script, and later the study that takes its place.
run_node() {
  local host=$1 status=0
  shift
  # srun does not take --cpus-per-task from the job, and where Slurm binds tasks the node would get one core.
  # shellcheck disable=SC2016 # the node's shell expands it
  srun --overlap --export=ALL --nodes=1 --ntasks=1 --nodelist="$host" --cpus-per-task="$cpus" \
    bash -c 'mkdir -m 700 "$RAY_TMPDIR" && exec ray start "$@"' ray --block "${resources[@]}" "${any_ports[@]}" "$@" ||
    status=$?
  alive $$ || return 0
  echo "Ray on $host has ended with status $status. Its own message, if it left one, is above." >&2
  if [ "$host" = "$head" ]; then
    echo "That was the head, so the job stops. Submit it again to resume." >&2
    kill -TERM $$
  fi
}

declare -A started

start_node() {
  run_node "$@" &
  started[$1]=$!
}

until_nodes_are_up() {
  until (: <"/dev/tcp/$head/$port") 2>/dev/null; do # Ray itself waits long between tries
    sleep 0.5
  done
  until timeout 60 python -c '
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(0.5)' "$address" "$1" 2>/dev/null; do
    sleep 1
  done
}

wait_for_nodes() {
  local host waiting deadline=$((SECONDS + START_SECONDS))
  until_nodes_are_up "${#started[@]}" &
  waiting=$!
  while alive "$waiting"; do
    for host in "${!started[@]}"; do
      if ! alive "${started[$host]}"; then
        echo "Ray did not start on $host. If only that node is at fault, submit again with --exclude=$host." >&2
        exit 1
      fi
    done
    if ((SECONDS > deadline)); then
      echo "Ray was not up on all of ${!started[*]} after $START_SECONDS s. Can they reach $address?" >&2
      exit 1
    fi
    sleep 0.5
  done
}

start_node "$head" --head --port="$port" --dashboard-port="$dashboard_port" --ray-client-server-port="$client_port"
wait_for_nodes
if ((${#hosts[@]} > 1)); then
  for host in "${hosts[@]:1}"; do
    start_node "$host" --address="$address"
  done
  wait_for_nodes
fi

# exec, so that Slurm's warning reaches the study. The nodes end with the job.
exec recem run "$@" --address "$address"
