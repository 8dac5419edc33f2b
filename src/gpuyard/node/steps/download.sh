# shellcheck shell=bash
# The only step of a loader: it gets a boot that was too large for user data.

# install_boot URL
install_boot() {
    local script=/var/lib/gpuyard/installer
    retry fetch_object "$1" "$script" || die "could not download this pool's boot from $1"
    bash "$script"
    rm "$script"
    systemctl daemon-reload
}

# A cloud's node.sh may replace what follows.

# fetch_object URL FILE, with the node's own identity.
fetch_object() {
    die "this cloud keeps no boot in an object"
}
