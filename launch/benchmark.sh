#!/usr/bin/env bash
# Times the three methods beside PyTorch on whatever device is present. Arguments go to benchmarks/speed.py.
set -euo pipefail
. "$(dirname "$0")/setup.sh" "benchmark$(command -v nvidia-smi >/dev/null && echo ,cuda)"
python -m benchmarks.speed --output=runs/speed "$@"
