# Runs in a guest. Installs the files under $1, Pacemaker's unit from under $2 and the
# corosync.conf $3, and then starts systemd as the init of a PID namespace.
set -eu
cd "$1"
cp -a --parents usr/sbin usr/libexec usr/lib/*/lib*.so.* /
install -D "$3" /etc/corosync/corosync.conf

# systemd sees only these units, and so starts none of the machine's own services.
mkdir -p /units/multi-user.target.wants /units/pacemaker.service.d
cd /units
# Packages differ on whether units are under /lib or /usr/lib.
find "$1" "$2" -path '*/systemd/system/*' \( -name 'corosync.service*' -o -name pacemaker.service \) -exec cp -r {} . \;
for target in sysinit basic network-online multi-user shutdown; do
    printf '[Unit]\nDescription=%s\n' $target >$target.target
done
echo Requires=basic.target >>multi-user.target
sed -i '/^JobRunningTimeoutSec=/s/=.*/=10/' corosync.service.d/totemiba.conf

# In place of each daemon is a client that fails unless corosync is ready.
client='[Service]\nType=oneshot\nRemainAfterExit=yes\nRestart=no\nExecStart=\nExecStart=corosync-cmapctl -g totem.version\n'
printf "$client" >pacemaker.service.d/client.conf
printf "[Unit]\nRequires=pacemaker.service\nAfter=pacemaker.service\n$client" >above.service
printf "[Unit]\nRequires=corosync.service\nAfter=corosync.service\n$client" >disabled.service
printf '[Install]\nWantedBy=multi-user.target\n' | cat disabled.service - >withdrawn.service
ln -s ../corosync.service ../pacemaker.service ../above.service multi-user.target.wants
# This loads the disabled unit, so that corosync's lists it as a dependent.
echo After=disabled.service >>multi-user.target

# The shell reads its pid outside the namespace from the outer /proc.
exec env -i container=lab SYSTEMD_UNIT_PATH=/run/systemd/system:/units SYSTEMD_GENERATOR_PATH=/nowhere \
    unshare --pid --fork --kill-child --mount --cgroup --uts /bin/sh -ec '
        read -r pid rest </proc/self/stat
        mount -t proc proc /proc
        mount -t tmpfs tmpfs /run
        mkdir -p /run/systemd/system/multi-user.target.wants
        ln -s /units/withdrawn.service /run/systemd/system/multi-user.target.wants
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        echo $pid >/tmp/init.pid
        exec /lib/systemd/systemd --unit=multi-user.target --log-target=kmsg'
