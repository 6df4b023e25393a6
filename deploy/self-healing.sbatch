#!/bin/bash
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Runs a training command, and tries again on other nodes when its failure was not its own doing:
#
#   export RANKWATCH_URL=https://rankwatch.example.org RANKWATCH_TOKEN=...   # a token with the job role
#   sbatch --nodes 64 --gpus-per-node 8 self-healing.sbatch torchrun ... train.py
#
# The command must resume from its latest checkpoint.

most_restarts=${MOST_RESTARTS:-20}
began=$(date +%s)

# One task of an array has the array's own id, and to scontrol that id means every task.
job=$SLURM_JOB_ID
if [[ $job == "${SLURM_ARRAY_JOB_ID:-}" ]]; then
    job=${job}_$SLURM_ARRAY_TASK_ID
fi

srun --kill-on-bad-exit rankwatch run -- "$@"
status=$?

if ((status != 0 && ${SLURM_RESTART_COUNT:-0} < most_restarts)) && rankwatch should-requeue --since "$began"; then
    own=$(scontrol show job "$job" | sed -n 's/.* ExcNodeList=\([^ (]*\).*/\1/p' | head -1)
    faulty=$(rankwatch exclude)
    # Only a pending job takes new nodes to avoid, and the requeue that makes it one sends this script SIGTERM.
    trap '' TERM
    scontrol requeue "$job"
    [[ -z $faulty ]] || scontrol update JobId="$job" ExcNodeList="${own:+$own,}$faulty"
fi
exit "$status"
