# Sourced by the other scripts: makes .venv if needed, installs mwrjax with the extras in $1, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ ! -x .venv/bin/python ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mwrjax needs Python 3.11 or newer: set PYTHON to one.")'
    "${PYTHON:-python3}" -m venv .venv
fi
. .venv/bin/activate
installed=".venv/installed-$1"
if [ ! "$installed" -nt pyproject.toml ]; then
    python -m pip install --quiet uv
    uv pip install --quiet --compile-bytecode --editable ".[$1]"
    touch "$installed"
fi
