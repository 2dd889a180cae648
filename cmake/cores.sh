# shellcheck shell=bash
# How many jobs the scripts run at once. nproc alone obeys OMP_NUM_THREADS, which the tests and many clusters set to 1.
cores=$(env -u OMP_NUM_THREADS nproc)
