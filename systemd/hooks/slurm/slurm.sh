# shellcheck shell=sh
# Shared by the quarantine, drain, reboot and release hooks beside it.

# Set SLURMD_NODENAME in the unit if Slurm knows this host by another name than its short one.
node=${SLURMD_NODENAME:-${DEFIB_NODE%%.*}}
# It exists while the node's drain is defib's. The reason cannot tell that, since Slurm overwrites it.
owned=${STATE_DIRECTORY:-/var/lib/defib}/slurm-drained
# It exists once defib has seen someone else's reason, which Slurm may overwrite too.
foreign=$owned-by-another

# The controller may be restarting, so a failed call is worth another try.
later() {
    echo "$1"
    exit 75
}

# The state is a base and flags, such as IDLE+DRAIN+POWER_DOWN.
read_node() {
    description=$(scontrol show node "$node" 2>&1) || later "scontrol: $description"
    state=$(printf '%s\n' "$description" | sed -n 's/^ *State=\([^ ]*\).*/\1/p' | head -n 1 | tr -d '*')
    reason=$(printf '%s\n' "$description" | sed -n 's/^ *Reason=//p' | head -n 1)
    [ -n "$state" ] || later "scontrol shows no state for $node"
}

has_state() {
    case +$state+ in *+"$1"+*) ;; *) return 1 ;; esac
}

is_out_of_service() {
    has_state DRAIN || has_state DOWN || has_state FAIL
}

# What Slurm itself writes when a GPU hangs or goes missing. Any other reason is a person's, or another tool's.
is_slurms_reason() {
    case $reason in
    "Not responding"* | "Kill task failed"* | "gres/gpu"* | "Node unexpectedly rebooted"*) ;;
    *) return 1 ;;
    esac
}

# An earlier release kept no file, and went by the reason alone.
is_defibs() {
    case $reason in defib:*) return 0 ;; esac
    [ -e "$owned" ] && is_slurms_reason
}

setting() {
    settings=$(scontrol show config 2>&1) || later "scontrol: $settings"
    printf '%s\n' "$settings" | awk -v name="$1" '$1 == name && $3 != "(null)" { print $3 }'
}

update_node() {
    said=$(scontrol update NodeName="$node" "$@" 2>&1) || later "scontrol: $said"
}

# Someone else's reason stays, and with it their say over when the node returns.
drain_node() {
    read_node
    is_out_of_service || rm -f "$foreign"
    if is_out_of_service && ! is_slurms_reason && ! is_defibs; then
        touch "$foreign"
        rm -f "$owned"
    fi
    if [ ! -e "$foreign" ]; then
        touch "$owned"
        has_state DRAIN || update_node State=DRAIN Reason="defib: $DEFIB_REASON $DEFIB_DEVICE $DEFIB_EVENT"
    elif ! has_state DRAIN && ! has_state FAIL; then
        update_node State=DRAIN Reason="${reason% \[*\]}"
    fi
}
