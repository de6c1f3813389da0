#!/bin/bash
# A throw-away one-node SLURM for tests: no systemd, no cgroups, loopback only.
#   one-node.sh up DIR     start, then:  export SLURM_CONF=DIR/slurm.conf
#   one-node.sh down DIR   cancel this cluster's jobs, stop its daemons (by pid)
# Run as root. Debian packages: slurmctld slurmd slurm-client munge iproute2,
# and for accounting slurmdbd mariadb-server.
# Settings (environment):
#   ACCT=1 (default) slurmdbd + mariadb, so that sacct works; ACCT=0 none
#   PORT=16817       first of three TCP ports      CPUS=16  GPUS=4 (both fake)
#   CRED_EXPIRE=10   seconds a requeued job waits before it may restart (SLURM: 120)
#   MAX_ARRAY=1001   the site's MaxArraySize
#   EXTRA_CONF=...   more slurm.conf lines
# Jobs in `urgent` preempt those in `scavenger` and `grace`. `short` allows one minute.
set -euo pipefail
PATH=$PATH:/usr/sbin
usage() { echo "usage: $0 up DIR | down DIR" >&2; exit 2; }
die() { echo "one-node.sh: $*" >&2; exit 1; }
[ $# -eq 2 ] || usage
D=$(realpath -m -- "$2")
[[ $D =~ ^[A-Za-z0-9_./-]{2,80}$ ]] || die "DIR must be at most 80 plain characters (it holds unix sockets)"
export SLURM_CONF=$D/slurm.conf
ACCT=${ACCT:-1} PORT=${PORT:-16817} CPUS=${CPUS:-16} GPUS=${GPUS:-4}

# True when pid $1 is alive and was started by this script for this DIR.
ours() { grep -qzxF "TEST_CLUSTER_DIR=$D" "/proc/$1/environ" 2>/dev/null; }
start() {
    local name=$1; shift
    TEST_CLUSTER_DIR=$D setsid "$@" </dev/null >>"$D/log/$name.out" 2>&1 &
    echo $! >"$D/run/$name.started"
}
stop() {
    local f=$D/run/$1.started pid
    [ -f "$f" ] || return 0
    pid=$(<"$f")
    if ours "$pid"; then
        kill "$pid"
        for _ in $(seq 150); do ours "$pid" || break; sleep 0.1; done
        if ours "$pid"; then kill -9 "$pid"; fi
    fi
    rm -f "$f"
}
running() { [ -f "$D/run/$1.started" ] && ours "$(<"$D/run/$1.started")"; }
await() {
    local what=$1 end=$((SECONDS + 60)); shift
    until "$@" >/dev/null 2>&1; do
        running "$what" || [ $SECONDS -lt $((end - 58)) ] || die "$what exited; see $D/log"
        [ $SECONDS -lt $end ] || die "$what not ready after 60 s; see $D/log"
        sleep 0.1
    done
}
listening() { [ -n "$(ss -Hltn "sport = :$1")" ]; }
node_idle() { [ "$(sinfo -h -p main -o %t)" = idle ]; }

down() {
    if running slurmctld; then
        local ids
        ids=$(timeout 10 squeue -h -o %F | sort -u) || true
        if [ -n "$ids" ]; then
            # shellcheck disable=SC2086
            scancel $ids || true
            for _ in $(seq 60); do [ -n "$(squeue -h -o %i)" ] || break; sleep 0.5; done
        fi
    fi
    for name in slurmd slurmctld slurmdbd mariadbd munged; do stop $name; done
    # Without cgroups a job's orphan can outlive it; name any that did.
    local f
    for f in $(grep -lzxF "SLURM_CONF=$SLURM_CONF" /proc/[0-9]*/environ 2>/dev/null || true); do
        if grep -qz '^SLURMD_NODENAME=' "$f" 2>/dev/null; then
            echo "one-node.sh: job process left running: pid ${f//[!0-9]/}" >&2
        fi
    done
}

up() {
    [ "$(id -u)" = 0 ] || die "run as root"
    for name in munged slurmctld slurmd; do
        if running $name; then die "already up in $D"; fi
    done
    # NoInAddrAny binds to whatever the host name resolves to, so that must be loopback.
    local addr; addr=$(getent ahostsv4 "$(hostname)" | awk 'NR==1{print $1}') || true
    [[ $addr == 127.* ]] || die "host name resolves to '$addr', not loopback: refusing to listen there"
    for p in $PORT $((PORT + 1)) $((PORT + 2)); do
        if listening "$p"; then die "port $p is in use; set PORT"; fi
    done
    umask 022
    mkdir -p "$D"/{run,log,state,spool,dev}
    chmod 755 "$D"  # munged refuses a socket that not everyone can reach.
    trap down EXIT

    [ -f "$D/munge.key" ] || (umask 077; head -c 128 /dev/urandom >"$D/munge.key")
    start munged munged -F --socket="$D/run/munge.sock" --key-file="$D/munge.key" \
        --pid-file="$D/run/munged.pid" --seed-file="$D/run/munged.seed"
    await munged munge -n -S "$D/run/munge.sock"

    # Character devices with the numbers of /dev/null stand in for GPUs.
    for i in $(seq 0 $((GPUS - 1))); do [ -e "$D/dev/gpu$i" ] || mknod "$D/dev/gpu$i" c 1 3; done
    echo "Name=gpu File=$D/dev/gpu[0-$((GPUS - 1))]" >"$D/gres.conf"
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)($addr)
SlurmctldPort=$PORT
SlurmdPort=$((PORT + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$D/run/munge.sock,cred_expire=${CRED_EXPIRE:-10}
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool
SlurmctldPidFile=$D/run/slurmctld.pid
SlurmdPidFile=$D/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
KillWait=20
MaxJobCount=100000
MaxArraySize=${MAX_ARRAY:-1001}
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=node1 NodeHostname=$(hostname -s) NodeAddr=$addr CPUs=$CPUS RealMemory=64000 Gres=gpu:$GPUS
PartitionName=main Nodes=node1 Default=YES PriorityTier=1 PreemptMode=OFF
PartitionName=scavenger Nodes=node1 PriorityTier=1
PartitionName=grace Nodes=node1 PriorityTier=1 GraceTime=60
PartitionName=short Nodes=node1 PriorityTier=1 MaxTime=1 PreemptMode=OFF
PartitionName=urgent Nodes=node1 PriorityTier=2 PreemptMode=OFF
CONF

    if [ "$ACCT" = 1 ]; then
        cat >>"$SLURM_CONF" <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageEnforce=associations,limits,qos
AccountingStorageHost=$addr
AccountingStoragePort=$((PORT + 2))
AccountingStoragePass=$D/run/munge.sock
CONF
        (umask 077; cat >"$D/slurmdbd.conf" <<CONF
DbdHost=localhost
DbdAddr=$addr
DbdPort=$((PORT + 2))
CommunicationParameters=NoInAddrAny
SlurmUser=root
AuthInfo=socket=$D/run/munge.sock
PidFile=$D/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
CONF
        )
        local db=(--no-defaults --user=root --datadir="$D/db" --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
        [ -d "$D/db/mysql" ] || mariadb-install-db "${db[@]}" --skip-test-db >"$D/log/install-db.out" 2>&1
        start mariadbd mariadbd "${db[@]}" --skip-networking --socket="$D/run/mysql.sock" --pid-file="$D/run/mariadbd.pid"
        await mariadbd mariadb-admin --no-defaults --socket="$D/run/mysql.sock" ping
        MYSQL_UNIX_PORT=$D/run/mysql.sock start slurmdbd slurmdbd -D
        await slurmdbd listening $((PORT + 2))
    fi
    echo "${EXTRA_CONF:-}" >>"$SLURM_CONF"

    start slurmctld slurmctld -D
    await slurmctld listening "$PORT"
    start slurmd slurmd -D -N node1
    await slurmd node_idle

    local open
    open=$(ss -Hltn "sport >= :$PORT and sport <= :$((PORT + 2))" | awk '$4 !~ /^127\./')
    [ -z "$open" ] || die "listening beyond loopback: $open"
    trap - EXIT
    echo "export SLURM_CONF=$SLURM_CONF"
}

case $1 in up) up ;; down) down ;; *) usage ;; esac
