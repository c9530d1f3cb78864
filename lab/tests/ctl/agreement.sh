# Asks check, `corosync -t` and the daemon about the file $1, and leaves their answers beside it.
# It runs in namespaces of its own, without an RDMA device, so a daemon that starts only waits.
set -e
for directory in /run /dev/shm /sys/fs/cgroup /dev/infiniband /var/lib; do
	[ ! -d "$directory" ] || mount -t tmpfs tmpfs "$directory"
done
hostname alpha
ip link set lo up
for address in 192.0.2.1/24 198.51.100.1/24 203.0.113.1/24 2001:db8::1/64; do
	ip address add $address dev lo
done
head -c 256 /dev/urandom > /run/key
head -c 256 /dev/zero > /run/zeros
head -c 100 /dev/urandom > /run/short

# As before the first start of corosync 3.1.10's service, there is no state directory yet.
totemiba-ctl check --json --config "$1" > "$1.check" || true
mkdir /var/lib/corosync
corosync -t -c "$1" > "$1.test" 2>&1 && touch "$1.passed"
corosync -f -c "$1" > "$1.daemon" 2>&1 &
# The exit code 3 means that there is no daemon yet.
until totemiba-ctl status --json > "$1.status" || [ $? != 3 ] || ! kill -0 $! 2> /dev/null; do
	sleep 0.02
done
