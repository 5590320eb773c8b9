#!/bin/sh
# Stands in for mstflint in the guest.
cd /var/lib/bluefield || exit 1
case $* in
--version)
    echo 'mstflint, mstflint 4.21.0. Git SHA Hash: N/A'
    ;;
'-d 0000:0b:00.0 query'*)
    echo "FW Version:            $(cat flash)"
    cmp -s flash running || echo "FW Version(Running):   $(cat running)"
    [ "${4:-}" != full ] || echo 'Description:           NVIDIA BlueField-3 B3220 DPU; 16 Arm cores; 32GB on-board DDR'
    ;;
*)
    exit 1
    ;;
esac
