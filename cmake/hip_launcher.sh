# The compiler launcher of a HIP build: sh hip_launcher.sh HIPCC HIP_FLAGS [LAUNCHER...] COMPILER ARGUMENTS... SOURCE
# A .cu file goes to hipcc, and any other to the command as it is.
hipcc=$1 hip_flags=$2
shift 2
for source; do :; done
case $source in
  *.cu)
    # The arguments start at the first option.
    while [ "${1#-}" = "$1" ]; do shift; done
    # shellcheck disable=SC2086 # a list of flags
    exec "$hipcc" $hip_flags "$@"
    ;;
  *) exec "$@" ;;
esac
