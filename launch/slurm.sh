#!/usr/bin/env bash
# Runs jaxbert on a Slurm cluster, and puts it back in the queue when its time is nearly up. Submit it with
# jaxbert's environment active, and with one task for each GPU:
#
#   sbatch --nodes 4 --ntasks-per-node 8 --gpus-per-node 8 --time 4:00:00 launch/slurm.sh pretrain roberta/base ...
#
#SBATCH --job-name=jaxbert
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -uo pipefail

is_out_of_time=false
# This signals the tasks, and not this script.
trap 'is_out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
# Slurm itself requeues a preempted job, and must not find this script gone while the tasks still save.
trap : TERM

srun jaxbert "$@" &
step=$!
# A signal ends `wait` early.
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
code=$?

if $is_out_of_time && ((code != 0 && code != 2)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
