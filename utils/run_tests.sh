#!/usr/bin/env bash
# Installs all that the tests need, once, and runs them. Arguments go on to pytest.
# --quick leaves out the tests that are slow or need a host or a download, and installs no host.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ " $* " == *" --quick "* ]]; then
    . utils/setup_venv.sh test
else
    . utils/setup_venv.sh test,tensorboard,transformers,accelerate,lightning
    utils/install_hosts.sh
fi

# Many tests start the command. Under PYTHONDONTWRITEBYTECODE, each would compile it again.
python -m compileall -q espsched
export OMP_NUM_THREADS=1
exec python -m pytest -q -n auto --maxprocesses 4 --dist worksteal "$@"
