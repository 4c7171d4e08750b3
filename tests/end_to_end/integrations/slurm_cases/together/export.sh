export KEPT='a b' OTHER=other
script job <<<'echo "${KEPT-unset}|${OTHER-unset}|${ADDED-unset}|${SLURM_JOB_NAME}"'
ids=(
    "$(submit -o 1.out job)"
    "$(submit -o 2.out --export=ALL,ADDED=1 job)"
    "$(submit -o 3.out --export=KEPT,ADDED=x=y job)"
)
ended "${ids[@]}"
files ?.out
