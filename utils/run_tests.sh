#!/usr/bin/env bash
# Installs all that the tests need, once, and runs them. Arguments go on to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

. utils/setup_venv.sh test,tensorboard,transformers,accelerate,lightning
utils/install_hosts.sh

export OMP_NUM_THREADS=1
exec python -m pytest -q -n auto --maxprocesses 4 --dist worksteal "$@"
