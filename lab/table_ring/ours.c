/* Our archive, with just enough of a host around it. */
#include <stdio.h>
#include <string.h>
#include <totemiba_ffi.h>

#include "host_loop.h"

struct totem_ip_address {
	uint32_t nodeid;
	uint16_t family;
	uint8_t addr[16];
} __attribute__((packed));

static qb_loop_timer_handle timer;

static struct totem_ip_address address_of(uint32_t node_id, struct in_addr ip)
{
	struct totem_ip_address address = { .nodeid = node_id, .family = AF_INET };

	memcpy(address.addr, &ip, sizeof(ip));
	return address;
}

static int32_t on_readable(int32_t fd, int32_t revents, void *data)
{
	(void)fd, (void)revents, (void)data;
	totemiba_ring_readable(context);
	return 0;
}

static void on_timer(void *data)
{
	(void)data;
	totemiba_ring_timer(context);
}

static int watch(void *glue, int fd)
{
	return qb_loop_poll_add(loop, QB_LOOP_MED, fd, POLLIN, glue, on_readable);
}

static void unwatch(void *glue, int fd)
{
	(void)glue;
	qb_loop_poll_del(loop, fd);
}

static int start_timer(void *glue, unsigned int ms)
{
	return qb_loop_timer_add(loop, QB_LOOP_MED, ms * UINT64_C(1000000), glue, on_timer, &timer);
}

static void cancel_timer(void *glue)
{
	(void)glue;
	qb_loop_timer_del(loop, timer);
}

static void log_line(void *glue, int level, const char *text)
{
	(void)glue, (void)level;
	fprintf(stderr, "%s\n", text);
}

static int local_address(void *glue, struct totem_ip_address *address)
{
	(void)glue;
	*address = address_of(options.node_id, options.local);
	return 0;
}

/* Only corosync 3 must have a nodelist. Without one, each frame is a bare multicast. */
static size_t nodelist(void *glue, unsigned int link, struct totem_ip_address *nodes, size_t room)
{
	(void)glue;
	if (options.dialect < 3 || link > 0 || room < 2)
		return 0;
	nodes[0] = address_of(options.node_id, options.local);
	nodes[1] = address_of(3 - options.node_id, options.peer);
	return 2;
}

static unsigned int token_timeout_ms(void *glue)
{
	(void)glue;
	return 3000;
}

static void deliver(void *glue, const void *message, unsigned int length,
		    const struct totem_ip_address *from)
{
	(void)glue, (void)from;
	on_message(message, length);
}

static void iface_change(void *glue, const struct totem_ip_address *address)
{
	(void)glue, (void)address;
	on_open(0);
}

static void open_transport(void)
{
	static const struct totemiba_host host = {
		.watch = watch,
		.unwatch = unwatch,
		.start_timer = start_timer,
		.cancel_timer = cancel_timer,
		.log = log_line,
		.local_address = local_address,
		.nodelist = nodelist,
		.token_timeout_ms = token_timeout_ms,
		.deliver = deliver,
		.iface_change = iface_change,
		.target_set_completed = on_target_set,
	};
	struct totem_ip_address local = address_of(options.node_id, options.local);
	struct totem_ip_address group = address_of(0, options.group);
	struct totemiba_config config = {
		.host_major = options.dialect,
		.ring_count = 1,
		.block_unlisted = true,
		.bindnet = &local,
		.group = &group,
		.port = options.port,
		.net_mtu = FRAME_BYTES,
		.frame_size_max = 10000,
		.processor_count_max = 384,
		.window_size = options.window_size,
		.max_messages = options.max_messages,
	};

	if (!(context = totemiba_ring_open_v1(&config, &host, NULL)))
		errx(1, "the transport cannot start");
}

void transport_connect(uint32_t peer_qpn)
{
	struct totem_ip_address peer = address_of(0, options.peer);

	(void)peer_qpn;
	totemiba_token_target_set(context, &peer);
}
