#!/usr/bin/env bash
# Sets everything up and runs the tests. Arguments go to pytest.
set -euo pipefail
. "$(dirname "$0")/setup.sh" dev
pytest --quiet --numprocesses=2 --dist=loadfile "$@"
