# Apptainer reads this inside the container, after the image's own variables. apptainer-with-probe mounts it there.
# Where the image sets no PYTHONPATH, this sets none, so that the host's still comes through.
if [ -n "${PYTHONPATH-}" ]; then
    export PYTHONPATH="/run/rankwatch/probe:$PYTHONPATH"
fi
