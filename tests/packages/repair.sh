#!/bin/sh
# repair.sh PREFIX [EMULATOR...]: runs the demo, and then has a standalone agent repair a simulated card, with the
# programs under PREFIX. It works in the current folder.
set -eu
prefix=$1
shift
emulator=$*
# shellcheck disable=SC2086 # one word for each of the emulator's arguments
defib() { $emulator "$prefix/bin/defib" --socket agent.sock "$@"; }
await() {
    for _ in $(seq 600); do
        if defib events 2>&1 | grep "$1"; then
            return
        fi
        sleep 0.2
    done
    echo "the agent never showed '$1'" >&2
    exit 1
}

defib demo >demo.log
grep succeeded demo.log

mkdir config
cp "$prefix/share/doc/defib/examples/plan.yaml" config/
"$@" "$prefix/bin/defib-agent" run --standalone --simulate --config-dir config --state-dir state \
    --socket agent.sock --metrics-address 127.0.0.1:0 &
trap 'kill $!' EXIT
await 'No events'
defib inject 07:00.0 wedged
await waiting-approval
defib approve "$(defib events | grep -o 'evt-[a-z0-9]*' | head -n 1)" --wait
await succeeded
