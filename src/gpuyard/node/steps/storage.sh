# shellcheck shell=bash
# Shared storage. Each mount_TYPE takes SOURCE PATH ro|rw.

# attach TYPE SOURCE PATH ro|rw [new]
attach() {
    mkdir -p "$3"
    if mountpoint -q "$3"; then
        # Ours is there already when the boot is run again; anything else is the image's.
        [[ $(findmnt -no FSTYPE "$3") =~ nfs|lustre|fuse ]] || die "the image already uses $3"
    else
        "$1" "$2" "$3" "$4"
    fi
    # A new file system belongs to root. One that others have filled keeps its owner.
    if [[ $4 == rw ]] && ! runuser -u "$LOGIN" -- test -w "$3"; then
        if [[ ${5:-} || ! $(find "$3" -mindepth 1 -maxdepth 1 ! -name lost+found -print -quit) ]]; then
            chown "$LOGIN:" "$3" || echo "$LOGIN cannot write to $3"
        fi
    fi
}

mount_nfs() {
    have mount.nfs || install_packages "$(have apt-get && echo nfs-common || echo nfs-utils)"
    retry timeout 90 mount -t nfs -o "$3,retry=0,$(nfs_options "$1")" "$1" "$2" ||
        die "could not mount $1 at $2"
}

mount_lustre() {
    local address
    if ! { modprobe -q lustre && have mount.lustre; }; then
        install_lustre || true
        modprobe lustre ||
            die "no Lustre module for the running kernel, $(uname -r): choose an image that has one"
    fi
    address=$(lustre_address "$1")
    retry timeout 120 mount -t lustre -o "$3,noatime,flock" "$address" "$2" ||
        die "could not mount $address at $2"
}

# A cloud's node.sh may replace what follows.

nfs_options() {
    echo hard,timeo=600
}

lustre_address() {
    echo "$1"
}

install_lustre() {
    echo "this cloud publishes no Lustre client"
}

mount_bucket() {
    die "this cloud cannot mount buckets"
}
