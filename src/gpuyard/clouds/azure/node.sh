# shellcheck shell=bash
# What a node does differently on Azure. Facts: CLIENT_ID, of the pool's identity.

# instance_metadata PATH?QUERY. The service refuses what comes through a proxy.
instance_metadata() {
    fetch --noproxy '*' -H Metadata:true "http://169.254.169.254/metadata/$1"
}

# A role assignment can take ten minutes to work. All were made before this node, so they share 900 s.
retry_granted() {
    local left=$((PATIENCE * 3 - SECONDS))
    PATIENCE=$((left > PATIENCE ? left : PATIENCE)) retry "$@"
}

# Managed disks can be NVMe devices too, with the model MSFT NVMe Accelerator.
local_disks() {
    lsblk -dnpo NAME,MODEL | awk '/ Microsoft NVMe Direct Disk/ { print $1 }'
}

# A size with no NVMe may have a temporary disk, which cloud-init formats and mounts.
image_scratch() {
    if [[ ! $(local_disks) ]]; then
        findmnt -nfo TARGET -S /dev/disk/cloud/azure_resource-part1 || true
    fi
}

machine_type() {
    instance_metadata 'instance/compute/vmSize?api-version=2021-02-01&format=text'
}
