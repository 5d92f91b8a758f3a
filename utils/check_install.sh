#!/usr/bin/env bash
# Installs the last commit from a wheel, an sdist and a git URL, and tries each as a user would.
# PYTHON chooses the interpreter, and arguments pin dependencies: configargparse==1.5.3
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "$root" clone
"${PYTHON:-python3}" -m venv venv
export PATH=$work/venv/bin:$PATH
unset PYTHONPATH
pip install -qq build "$@"
torch=$(python clone/utils/choose_torch.py)
python -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
rm -rf clone

mkdir plugin
cat >plugin/pyproject.toml <<'END'
[project]
name = "half-schedule"
version = "1"
entry-points."espsched.schedulers" = { half = "half_schedule:Half" }
END
cat >plugin/half_schedule.py <<'END'
import espsched
class Half(espsched.SchedulerInterface):
    def scale(self, n_iter):
        return 0.5
END
pip install -qq ./plugin

for source in dist/*.whl dist/*.tar.gz "git+file://${root// /%20}"; do
    pip install -qq "$torch" "$@" "$source"
    test -f "$(python -c 'import espsched; print(espsched.__path__[0])')/py.typed"
    espsched show --optim-scheduler wsd --wsd-warmup 10% --max-steps 1000 >show.txt
    grep -q warm-up show.txt
    espsched train --optim-scheduler half --lr 0.01 --max-steps 5 --outdir run >train.txt 2>&1
    grep -q '"lr": 0.005' run/log.jsonl
    _ARGCOMPLETE=1 COMP_LINE='espsched list hal' COMP_POINT=17 espsched 8>completed.txt
    grep -q half completed.txt
    espsched plot --max-steps 5 -o plot.png 2>plot.txt && exit 1
    grep -q 'espsched\[plot\]' plot.txt
    echo "$source: show, train, completion, a plug-in and a missing extra's message work ($(python -V))"
    rm -rf run
    pip uninstall -qq -y espsched
done
