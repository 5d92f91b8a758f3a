# shellcheck shell=bash
# Source this to get the recipe's `python` and `espsched`. The first time, it installs them.
# shellcheck source=utils/setup_venv.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../../utils/setup_venv.sh" transformers
