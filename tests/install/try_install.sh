#!/usr/bin/env bash
# Installs irfront into a clean environment outside the checkout, and does the main job there.
# Usage: try_install.sh PYTHON wheel|git [EXTRAS], as in: try_install.sh python3.13 git draw,image
set -euo pipefail
python=$1 source=$2 extras=${3:+[$3]}
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m venv env
pip() { env/bin/python -m pip --quiet --disable-pip-version-check "$@"; }
if [ "$source" = wheel ]; then
    pip wheel --no-deps --wheel-dir dist "$root"
    pip install "$(echo dist/irfront-*.whl)$extras"
else
    pip install "irfront$extras @ git+file://localhost$root"
fi

# Every file of the package must be there, not only its modules.
installed=$(echo env/lib/python*/site-packages/irfront)
[ "$source" != wheel ] || diff --recursive --brief --exclude __pycache__ "$root/src/irfront" "$installed"

cp "$root/examples/cnn.onnxtxt" "$root/tests/install/user_script.py" .
env/bin/irfront lower cnn.onnxtxt -o lowered.onnx --dim height=32 --dim width=32
env/bin/irfront info lowered.onnx
env/bin/python user_script.py cnn.onnxtxt
env/bin/python -c 'import irfront; assert "logits" in irfront.load("lowered.onnx")._repr_html_()'
if [[ $extras == *draw* ]]; then
    env/bin/irfront draw lowered.onnx -o lowered.svg
    env/bin/irfront explore lowered.onnx -o lowered.html
fi

pip install mypy
env/bin/mypy --strict user_script.py
