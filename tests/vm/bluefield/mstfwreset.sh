#!/bin/sh
# Stands in for mstfwreset in the guest. Like the real one, it complains of a shutdown that has worked.
case $* in
'-d 0000:0b:00.0 -l 1 -t 4 '*)
    echo ' INFO[BL31]: System Off' >>/dev/shm/bluefield.log
    echo '-E- Failed to send Register MRSI: Method not supported (264).'
    exit 1
    ;;
'-d 0000:0b:00.0 -l 4 '*)
    systemctl reboot
    ;;
*)
    exit 1
    ;;
esac
