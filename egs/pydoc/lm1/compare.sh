#!/usr/bin/env bash
# Which schedule? Trains each line of a list under the same budget; see --help and RESULTS.md.
set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)
. "$recipe/path.sh"
exec python "$recipe/local/compare.py" "$@"
