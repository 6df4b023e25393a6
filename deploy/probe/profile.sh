# Puts rankwatch's probe in every job that is submitted from a login shell. Install as /etc/profile.d/rankwatch.sh.
# A job inherits its shell's variables, and on a node with no agent Python passes over the missing folder.
case ":${PYTHONPATH-}:" in
*:/run/rankwatch/probe:*) ;;
*) export PYTHONPATH="/run/rankwatch/probe${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
