#!/bin/bash
#SBATCH --job-name=lockstep
#SBATCH --ntasks=4
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@300
set -euo pipefail

plan=$1
output=$2
read -ra launcher <<< "${LAUNCHER:-srun --mpi=pmix --kill-on-bad-exit}"
"${launcher[@]}" "$plan" --output_dir "$output" --save_steps 10
