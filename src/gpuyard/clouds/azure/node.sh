# shellcheck shell=bash
# What a node does differently on Azure. Facts: CLIENT_ID, of the pool's identity.

# instance_metadata PATH?QUERY [CURL ARGUMENT...]. The service refuses what comes through a proxy.
instance_metadata() {
    fetch --noproxy '*' -H Metadata:true "${@:2}" \
        "${AZURE_POD_IDENTITY_AUTHORITY_HOST:-http://169.254.169.254}/metadata/$1"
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

# azure_token RESOURCE
azure_token() {
    local answer query id=${CLIENT_ID:-}
    # A job's script has no facts.
    [[ $id ]] || id=$(instance_metadata 'instance/compute/tags?api-version=2021-02-01&format=text' |
        tr ';' '\n' | sed -n 's/^gpuyard-identity://p')
    query="api-version=2018-02-01${id:+&client_id=$id}&resource=$1"
    answer=$(instance_metadata "identity/oauth2/token?$query") &&
        printf %s "$answer" | json_field access_token
}

# ask_azure CURL ARGUMENT... Without -f, so that a refusal's reason reaches the log.
ask_azure() {
    local answer
    answer=$(curl -sS --max-time 30 -w '%{http_code}' "$@") || return
    if [[ $answer != *200 ]]; then
        echo "$answer" >&2
        return 1
    fi
    printf %s "${answer%200}"
}

# A token goes by standard input, where `ps` cannot see it.
fetch_secret() {
    local answer token url=${1%/} vault
    if [[ $url == /* ]]; then
        vault=${url%/*/*}
        url=https://${vault##*/}.vault.azure.net/secrets/${url##*/}
    fi
    token=$(azure_token https://vault.azure.net) &&
        answer=$(printf 'Authorization: Bearer %s\n' "$token" |
            ask_azure -H @- "$url?api-version=7.4") &&
        printf %s "$answer" | json_field value
}

# A registry takes its own token as the password of this user.
registry_login() {
    local answer token
    [[ $1 == *.azurecr.io ]] || return 0
    token=$(azure_token https://management.azure.com/) &&
        answer=$(printf 'grant_type=access_token&service=%s&access_token=%s' "$1" "$token" |
            ask_azure -d @- "https://$1/oauth2/exchange") &&
        printf 00000000-0000-0000-0000-000000000000: &&
        printf %s "$answer" | json_field refresh_token
}

# The HPC image's nccl.conf names a topology file, which is a link into the same folder.
fabric_options() {
    share_read_only /etc/nccl.conf /opt/microsoft
}

# add_microsoft_source NAME PATH
add_microsoft_source() {
    add_apt_source "$1" https://packages.microsoft.com/keys/microsoft.asc \
        "https://packages.microsoft.com/$2 $(os_field VERSION_CODENAME)"
}

# The HPC image has the client. A package's name holds Lustre's version, and its own is the kernel's.
install_lustre() {
    local package
    [[ $(os_field ID) == ubuntu ]] &&
        add_microsoft_source amlfs "repos/amlfs-$(os_field VERSION_CODENAME)/" || return
    apt-get update -qq || true
    for package in $(apt-cache pkgnames amlfs-lustre-client-2 | sort -rV); do
        if [[ $(apt-cache madison "$package") == *" $(uname -r) "* ]]; then
            install_packages "$package=$(uname -r)"
            return
        fi
    done
}

# Azure Files speaks only NFS 4.1, and needs several connections to reach its speed.
nfs_options() {
    local files=,vers=4,minorversion=1,sec=sys,nconnect=4
    [[ ${1:-} == *.file.core.windows.net:* ]] || files=
    echo "hard,timeo=600$files"
}

# blobfuse2 keeps each open file whole on a disk, so the local disks are used if there are any.
mount_bucket() {
    local account container prefix cache=/var/cache options=(--allow-other)
    if ! have blobfuse2; then
        have apt-get || die "the image has no blobfuse2: choose one that has, or Ubuntu or Debian"
        add_microsoft_source microsoft "$(os_field ID)/$(os_field VERSION_ID)/prod"
        install_packages fuse3 blobfuse2
    fi
    IFS=/ read -r account container prefix <<<"${1#az://}"
    [[ ! $prefix ]] || options+=("--subdirectory=$prefix")
    [[ $3 == rw ]] || options+=(--read-only)
    [[ ! $(findmnt -no FSTYPE /scratch) =~ ^(ext4|xfs)$ ]] || cache=/scratch
    cache+=/.blobfuse-$(sha256sum <<<"$2" | head -c 12)
    rm -rf "$cache"
    mkdir -m 700 "$cache"
    HOME=/root AZURE_STORAGE_ACCOUNT=$account AZURE_STORAGE_AUTH_TYPE=msi \
        AZURE_STORAGE_IDENTITY_CLIENT_ID=$CLIENT_ID \
        retry_granted blobfuse2 mount "$2" "--container-name=$container" "--tmp-path=$cache" \
        "${options[@]}" -o "uid=$(id -u "$LOGIN")" -o "gid=$(id -g "$LOGIN")" ||
        die "could not mount $1 at $2"
}

# The id is LUN-NAME. Every image's udev rules make the first, and azure-vm-utils the second for NVMe.
disk_paths() {
    echo /dev/disk/azure/{scsi1/lun,data/by-lun/}"${1%%-*}"
}

# start_health_report PORT HEALTH_PATH REPORT_PORT REVISION: serves a folder with two files.
# The gateway sends requests while `traffic` exists. The scale set reads the one named REVISION, and
# until that exists it takes the node to be starting.
start_health_report() {
    local run=(systemd-run -q --collect -p Restart=always -p RestartSec=5)
    systemctl stop gpuyard-health gpuyard-drain gpuyard-report 2>/dev/null || true
    install -d -m 755 "$RUN/health"
    "${run[@]}" --unit gpuyard-health \
        bash -c '. /etc/gpuyard/steps; while report_health "$@"; do sleep 3; done' - "$@"
    "${run[@]}" --unit gpuyard-drain \
        bash -c '. /etc/gpuyard/steps; while sleep 5; do drain_if_ending "$@" || true; done' - "$1"
    "${run[@]}" --unit gpuyard-report -p User=nobody -p StandardError=null \
        python3 -ISm http.server "$3" -d "$RUN/health"
    retry fetch --noproxy '*' "http://127.0.0.1:$3/traffic" ||
        die "could not report the server's health on port $3: another program may be using it"
}

report_health() {
    local state=Unhealthy
    [[ $(http_status "http://127.0.0.1:$1$2") != 200 ]] || state=Healthy
    if [[ $state == Healthy && ! -e $RUN/ending ]]; then
        touch "$RUN/health/traffic"
    else
        rm -f "$RUN/health/traffic"
    fi
    echo "{\"ApplicationHealthState\": \"$state\"}" >"$RUN/health.new" &&
        mv "$RUN/health.new" "$RUN/health/$4"
}

# Azure gives notice before it deletes a node. It may go on at once when no request is left.
drain_if_ending() {
    local event name events='scheduledevents?api-version=2020-07-01'
    name=$(instance_metadata 'instance/compute/name?api-version=2021-02-01&format=text') &&
        event=$(instance_metadata "$events" | ending_event "$name") && [[ $event ]] || return
    if [[ ! -e $RUN/ending ]]; then
        touch "$RUN/ending"
        # For the gateway's probes to notice.
        sleep "$((PATIENCE / 10))"
    fi
    [[ $(read_queue "$1") == 0 ]] &&
        instance_metadata "$events" -d "{\"StartRequests\": [{\"EventId\": \"$event\"}]}"
}

# ending_event NAME: the id of the event on standard input that ends this node, if there is one.
ending_event() {
    python3 -ISc 'import json, sys; print(*[event["EventId"]
        for event in json.load(sys.stdin)["Events"] if sys.argv[1] in event["Resources"]
        and event["EventType"] in ("Terminate", "Preempt")][:1])' "$1"
}
