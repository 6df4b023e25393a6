#!/bin/sh
# Puts rankwatch's probe before an image's own PYTHONPATH. Install as /etc/enroot/hooks.d/50-rankwatch.sh, mode 755.
# Where the image sets none, this sets none: Pyxis would let it replace the job's.
sed -i -e '\|^PYTHONPATH=/run/rankwatch/probe|b' \
    -e 's|^PYTHONPATH=\(.\)|PYTHONPATH=/run/rankwatch/probe:\1|' \
    -e 's|^PYTHONPATH=$|PYTHONPATH=/run/rankwatch/probe|' "$ENROOT_ENVIRON" 2>/dev/null
# Any other status would stop the container.
exit 0
