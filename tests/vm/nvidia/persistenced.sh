#!/usr/bin/busybox sh
# shellcheck shell=sh
# Stands in for `nvidia-persistenced --persistence-mode`, which has a GPU open for as long as its mode is on.
cd /run/nvml || exit
while :; do
    read -r mode <persistenced.request
    if [ "$mode" = 1 ]; then
        command exec 3<>/dev/nvidia0 || mode=0
    else
        exec 3<&-
    fi
    echo "$mode" >persistence
    echo >persistenced.reply
done
