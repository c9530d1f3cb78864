/* The transport inside the libtotem_pg of an installed corosync 2.1 to 2.4. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "host_loop.h"

#include <corosync/totem/totem.h>

/* Its header is not installed. */
int totemiba_initialize(qb_loop_t *, void **, struct totem_config *, totemsrp_stats_t *, int, void *,
			void (*)(void *, const void *, unsigned int),
			void (*)(void *, const struct totem_ip_address *), void (*)(void *));
int totemiba_token_target_set(void *, const struct totem_ip_address *);

static struct totem_ip_address address_of(struct in_addr ip)
{
	struct totem_ip_address address = { .family = AF_INET };

	memcpy(address.addr, &ip, sizeof(ip));
	return address;
}

static void log_line(int level, int subsystem, const char *function, const char *file, int line,
		     const char *format, ...)
{
	va_list arguments;

	(void)level, (void)subsystem, (void)function, (void)file, (void)line;
	va_start(arguments, format);
	vwarnx(format, arguments);
	va_end(arguments);
}

static void deliver(void *data, const void *message, unsigned int length)
{
	(void)data;
	on_message(message, length);
}

static void iface_change(void *data, const struct totem_ip_address *address)
{
	(void)data, (void)address;
	on_open(0);
}

static void open_transport(void)
{
	static struct totem_interface interface;
	static struct totem_config config;
	static totemsrp_stats_t stats;

	interface.bindnet = address_of(options.local);
	interface.mcast_addr = address_of(options.group);
	interface.ip_port = options.port;
	config.interfaces = &interface;
	config.interface_count = 1;
	config.node_id = options.node_id;
	config.net_mtu = FRAME_BYTES;
	config.totem_logging_configuration.log_printf = log_line;
	MUST(totemiba_initialize(loop, &context, &config, &stats, 0, NULL, deliver, iface_change,
				 on_target_set) == 0);
}

void transport_connect(uint32_t peer_qpn)
{
	struct totem_ip_address peer = address_of(options.peer);

	(void)peer_qpn;
	totemiba_token_target_set(context, &peer);
}
