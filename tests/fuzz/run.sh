#!/bin/sh
# run.sh TARGET SECONDS [PARSER...]: runs each parser, or those named, under libFuzzer. What it learns is kept in
# TARGET/fuzz/corpus, and an input that fails in TARGET/fuzz.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 TARGET SECONDS [PARSER...]" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
work=$1/fuzz seconds=$2
shift 2
[ $# -gt 0 ] || set -- "$here"/seeds/*

[ -x "$work/bin/cargo-fuzz" ] || cargo install --locked --debug --root "$work" cargo-fuzz@^0.13
# The parsers have no unsafe code for a sanitizer to check, and without one a stable toolchain will do.
CARGO_PROFILE_DEV_OPT_LEVEL=1 "$work/bin/cargo-fuzz" build --fuzz-dir "$here" --target-dir "$work" --dev \
    --sanitizer none --features libfuzzer
for parser; do
    parser=${parser##*/}
    mkdir -p "$work/corpus/$parser"
    echo "$parser"
    # An input that takes 10 s counts as a failure.
    DEFIB_PARSER=$parser "$work/$(rustc --print host-tuple)/debug/fuzz" -max_total_time="$seconds" -timeout=10 \
        -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$work/$parser-" \
        "$work/corpus/$parser" "$here/seeds/$parser"
done
