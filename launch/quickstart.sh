#!/usr/bin/env bash
# Sets everything up, trains MS-Informer on simulated rope signals with 27 labels a class, and inspects a simulated pass.
set -euo pipefail
. "$(dirname "$0")/setup.sh" formats
out=runs/quickstart
mwrjax train --config=ms_informer --config.data.labels_per_class=27 --workdir=$out/run "$@"
[ -e $out/data/pass.csv ] || mwrjax simulate rope --output=$out/data --seed=1
# The simulated rope is damaged, so the expected exit status is 3: a discard criterion is reached.
mwrjax inspect --workdir=$out/run --input=$out/data/pass.csv --output=$out/inspection --speed_m_s=0.5 \
    --diameter_mm=26 --construction=6x19 --rule=iso4309_multilayer || [ $? = 3 ]
