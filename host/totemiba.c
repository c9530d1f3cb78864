/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The glue between corosync 1.4, 2.x or 3.1 and libtotemiba.a.
 *
 * It is compiled against the host's own headers, and is the only code that
 * knows their layouts. It defines the entries of the transport table that
 * differ between hosts; the archive defines the rest. Including both headers
 * makes the compiler check every prototype against the host's.
 */

#include <config.h>

#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "totemiba.h"

#if defined(TOTEM_MH_MAGIC)
#define HOST_MAJOR 3
#include <corosync/icmap.h>
#elif defined(QB_LOOP_H_DEFINED)
#define HOST_MAJOR 2
#else
#define HOST_MAJOR 1
#include <corosync/totem/coropoll.h>
#endif

/* This limit came with initialize's stats argument, in 1.4.5 and 2.1.0. */
#ifdef MAX_NO_CONT_SENDMSG_FAILURES
#define HOST_HAS_STATS 1
#else
#define HOST_HAS_STATS 0
#endif

#include <totemiba_ffi.h>

#ifdef TOTEMIBA_GLUE_IN_ARCHIVE
#include <totemiba_abi.h>
#endif

_Static_assert (sizeof (struct totem_ip_address) == TOTEMIBA_ADDRESS_BYTES &&
	offsetof (struct totem_ip_address, nodeid) == 0 &&
	offsetof (struct totem_ip_address, family) == TOTEMIBA_ADDRESS_FAMILY_OFFSET &&
	offsetof (struct totem_ip_address, addr) == TOTEMIBA_ADDRESS_ADDR_OFFSET,
	"this host's struct totem_ip_address is not the one that libtotemiba.a expects");

/* The host picks the TOTEM subsystem by this name, wherever the file was compiled. */
#define LOG_FILE_NAME "totemiba.c"

#if HOST_MAJOR == 1
typedef hdb_handle_t host_loop_t;
typedef poll_timer_handle host_timer_t;
#else
typedef qb_loop_t *host_loop_t;
typedef qb_loop_timer_handle host_timer_t;
#endif

#if HOST_MAJOR < 3
typedef void (*totemiba_deliver_fn_t) (void *context, const void *msg, unsigned int msg_len);
typedef void (*totemiba_iface_change_fn_t) (void *context, const struct totem_ip_address *address);
#endif

/*
 * One for each ring. It is never freed: coropoll keeps the address of the timer
 * handle, 1.4's threads may log after finalize, and a panic may at any time.
 */
struct glue {
	void *ring;
	host_loop_t loop;
	host_timer_t timer;
	struct totem_config *totem_config;
	struct totem_interface *interface;
	void *context;
	totemiba_deliver_fn_t deliver_fn;
	totemiba_iface_change_fn_t iface_change_fn;
	void (*target_set_completed) (void *context);
};

/*
 * The host's loop
 */

#if HOST_MAJOR == 1
static int on_readable (hdb_handle_t loop, int fd, int revents, void *data)
#else
static int32_t on_readable (int32_t fd, int32_t revents, void *data)
#endif
{
	const struct glue *glue = data;

#if HOST_MAJOR == 1
	(void)loop;
#endif
	(void)fd;
	(void)revents;
	totemiba_ring_readable (glue->ring);
	return (0);
}

static void on_timer (void *data)
{
	const struct glue *glue = data;

	totemiba_ring_timer (glue->ring);
}

static int host_watch (void *data, int fd)
{
	struct glue *glue = data;

#if HOST_MAJOR == 1
	return (poll_dispatch_add (glue->loop, fd, POLLIN, glue, on_readable));
#else
	return (qb_loop_poll_add (glue->loop, QB_LOOP_MED, fd, POLLIN, glue, on_readable));
#endif
}

static void host_unwatch (void *data, int fd)
{
	const struct glue *glue = data;

#if HOST_MAJOR == 1
	poll_dispatch_delete (glue->loop, fd);
#else
	qb_loop_poll_del (glue->loop, fd);
#endif
}

static int host_start_timer (void *data, unsigned int ms)
{
	struct glue *glue = data;

#if HOST_MAJOR == 1
	return (poll_timer_add (glue->loop, (int)ms, glue, on_timer, &glue->timer));
#else
	return (qb_loop_timer_add (glue->loop, QB_LOOP_MED, ms * UINT64_C(1000000),
		glue, on_timer, &glue->timer));
#endif
}

static void host_cancel_timer (void *data)
{
	const struct glue *glue = data;

#if HOST_MAJOR == 1
	poll_timer_delete (glue->loop, glue->timer);
#else
	qb_loop_timer_del (glue->loop, glue->timer);
#endif
}

/*
 * The host's other services
 */

static void log_text (const struct totem_config *totem_config, int level, const char *text)
{
	const struct totem_logging_configuration *logging =
		&totem_config->totem_logging_configuration;

#if HOST_MAJOR == 1
	/* A record id that means "for the log", then the subsystem, then the level. */
	logging->log_printf (0xFFFFF800u | (unsigned int)(logging->log_subsys_id << 3 | level),
		__func__, LOG_FILE_NAME, __LINE__, "%s", text);
#else
	logging->log_printf (level, logging->log_subsys_id,
		__func__, LOG_FILE_NAME, __LINE__, "%s", text);
#endif
}

static void host_log (void *data, int level, const char *text)
{
	const struct glue *glue = data;

	log_text (glue->totem_config, level, text);
}

static int host_local_address (void *data, struct totem_ip_address *address)
{
	const struct glue *glue = data;
	struct totem_interface *interface = glue->interface;
	struct totem_ip_address found;
	int interface_up;
	int interface_num;

	memset (&found, 0, sizeof (found));
	if (totemip_iface_check (&interface->bindnet, &found, &interface_up, &interface_num,
	    (int)glue->totem_config->clear_node_high_bit) < 0) {
		return (-1);
	}
#if HOST_MAJOR == 3
	/*
	 * The host settles for any address on the same network, but peers send
	 * the token to the one in the nodelist, which is what bindnet holds.
	 */
	if (!totemip_equal (&found, &interface->bindnet)) {
		return (-1);
	}
#endif
	/* The host reads its own node id and address family from boundto. */
	interface->boundto = found;
	*address = found;
	return (0);
}

static size_t host_nodelist (
	void *data,
	unsigned int link,
	struct totem_ip_address *nodes,
	size_t room)
{
	const struct glue *glue = data;
	const struct totem_interface *interface = glue->interface + link;
	size_t count = (size_t)interface->member_count;

	if (count > room) {
		count = room;
	}
	memcpy (nodes, interface->member_list, count * sizeof (*nodes));
	return (count);
}

static unsigned int host_token_timeout_ms (void *data)
{
	const struct glue *glue = data;

	return (glue->totem_config->token_timeout);
}

static void host_deliver (
	void *data,
	const void *message,
	unsigned int length,
	const struct totem_ip_address *from)
{
	const struct glue *glue = data;
#if HOST_MAJOR == 3
	struct totem_ip_address sender = *from;
	struct sockaddr_storage system_from;
	int addrlen;

	memset (&system_from, 0, sizeof (system_from));
	totemip_totemip_to_sockaddr_convert (&sender, 0, &system_from, &addrlen);
	glue->deliver_fn (glue->context, message, length, &system_from);
#else
	(void)from;
	glue->deliver_fn (glue->context, message, length);
#endif
}

static void host_iface_change (void *data, const struct totem_ip_address *address)
{
	const struct glue *glue = data;

#if HOST_MAJOR == 3
	const struct totem_interface *link1 = glue->interface + 1;

	glue->iface_change_fn (glue->context, address, 0);
	/* The host waits to hear of every configured link. */
	if (link1->configured) {
		glue->iface_change_fn (glue->context, &link1->boundto, 1);
	}
#else
	glue->iface_change_fn (glue->context, address);
#endif
}

static void host_target_set_completed (void *data)
{
	const struct glue *glue = data;

	glue->target_set_completed (glue->context);
}

static const struct totemiba_host host_services = {
	.watch = host_watch,
	.unwatch = host_unwatch,
	.start_timer = host_start_timer,
	.cancel_timer = host_cancel_timer,
	.log = host_log,
	.local_address = host_local_address,
	.nodelist = host_nodelist,
	.token_timeout_ms = host_token_timeout_ms,
	.deliver = host_deliver,
	.iface_change = host_iface_change,
	.target_set_completed = host_target_set_completed,
};

/*
 * The host's configuration
 */

#if HOST_MAJOR > 1
static bool names_algorithm (const char *name)
{
	return (name != NULL && strcmp (name, "none") != 0);
}
#endif

static bool protection_requested (const struct totem_config *totem_config)
{
#if HOST_MAJOR == 1
	return (totem_config->secauth != 0);
#else
	return (names_algorithm (totem_config->crypto_cipher_type) ||
		names_algorithm (totem_config->crypto_hash_type));
#endif
}

/* Completes `config`, in which the ring's number is set. It points into `totem_config`. */
static void describe (const struct totem_config *totem_config, struct totemiba_config *config)
{
	const struct totem_interface *interface = &totem_config->interfaces[config->ring_number];

	config->host_major = HOST_MAJOR;
	config->node = totem_config;
	config->bindnet = &interface->bindnet;
	config->group = &interface->mcast_addr;
	config->port = interface->ip_port;
	config->net_mtu = totem_config->net_mtu;
	config->frame_size_max = FRAME_SIZE_MAX;
	config->processor_count_max = PROCESSOR_COUNT_MAX;
	config->window_size = totem_config->window_size;
	config->max_messages = totem_config->max_messages;
	config->protection_requested = protection_requested (totem_config);
	config->authkey = totem_config->private_key;
	config->authkey_length = totem_config->private_key_len;
#if HOST_MAJOR == 3
	config->block_unlisted = totem_config->block_unlisted_ips != 0;
	config->link_mode = totem_config->link_mode;
	if (interface[1].configured) {
		config->link1_address = &interface[1].bindnet;
		config->link1_group = &interface[1].mcast_addr;
		config->link1_port = interface[1].ip_port;
	}
#else
	config->block_unlisted = true;
#endif
}

/*
 * Completes `config`, opens the ring with a lasting copy of `host`, and returns
 * its context. Returns NULL once the reason is in the log.
 */
static void *open_ring (const struct glue *host, struct totemiba_config *config)
{
	struct totem_config *totem_config = host->totem_config;
	struct glue *glue = malloc (sizeof (*glue));

	if (glue == NULL) {
		log_text (totem_config, LOG_ERR, "Out of memory for the iba transport");
		return (NULL);
	}
	*glue = *host;
	glue->interface = &totem_config->interfaces[config->ring_number];

	/* totemip_iface_check takes the node id from here. */
	glue->interface->bindnet.nodeid = totem_config->node_id;

	describe (totem_config, config);
	glue->ring = totemiba_ring_open_v1 (config, &host_services, glue);
	return (glue->ring);
}

/*
 * The table entries of every host
 */

void totemiba_net_mtu_adjust (void *iba_context, struct totem_config *totem_config)
{
	unsigned int net_mtu = totemiba_ring_net_mtu (iba_context);

	if (totem_config != NULL && net_mtu < totem_config->net_mtu) {
		totem_config->net_mtu = net_mtu;
	}
}

#if HOST_MAJOR == 1
int totemiba_crypto_set (void *iba_context, unsigned int type)
{
	/* Every type names a cipher. */
	(void)type;
	return (totemiba_ring_crypto_set (iba_context, true));
}
#else
int totemiba_crypto_set (void *iba_context, const char *cipher_type, const char *hash_type)
{
	if (cipher_type == NULL || hash_type == NULL) {
		return (-1);
	}
	return (totemiba_ring_crypto_set (iba_context,
		names_algorithm (cipher_type) || names_algorithm (hash_type)));
}
#endif

#if HOST_MAJOR < 3

/*
 * The table entries of corosync 1.4 and 2.x
 */

#if HOST_MAJOR == 1
#define drain_log logsys_atexit
#else
#define drain_log qb_log_fini
#endif

/* Weak, because a program can use libtotem_pg without corosync's logger. */
extern void drain_log (void) __attribute__((weak));

/*
 * Hosts before 2.4.3 would ignore a failure and run without a transport, and
 * their headers do not tell them from later ones.
 */
static void __attribute__((noreturn)) exit_host (const struct totem_config *totem_config)
{
	log_text (totem_config, LOG_ERR, "The iba transport cannot start; exiting");
	/* A thread writes the log, and exit does not wait for it. */
	if (drain_log != NULL) {
		drain_log ();
	}
	exit (EXIT_FAILURE);
}

int totemiba_initialize (
	host_loop_t loop,
	void **iba_context,
	struct totem_config *totem_config,
#if HOST_HAS_STATS
	totemsrp_stats_t *stats,
#endif
	int interface_no,
	void *context,
	totemiba_deliver_fn_t deliver_fn,
	totemiba_iface_change_fn_t iface_change_fn,
	void (*target_set_completed) (void *context))
{
	const struct glue host = {
		.loop = loop,
		.totem_config = totem_config,
		.context = context,
		.deliver_fn = deliver_fn,
		.iface_change_fn = iface_change_fn,
		.target_set_completed = target_set_completed,
	};
	struct totemiba_config config = { .ring_number = (unsigned int)interface_no };

#ifdef TOTEMIBA_GLUE_IN_ARCHIVE
	totemiba_abi_require ();
#endif
	if (iba_context == NULL || totem_config == NULL || deliver_fn == NULL ||
	    iface_change_fn == NULL || target_set_completed == NULL ||
	    config.ring_number >= totem_config->interface_count) {
		return (-1);
	}
	config.ring_count = totem_config->interface_count;
#if HOST_HAS_STATS
	if (stats != NULL) {
		config.send_failures = &stats->continuous_sendmsg_failures;
	}
#endif

	*iba_context = open_ring (&host, &config);
	if (*iba_context == NULL) {
		exit_host (totem_config);
	}
	return (0);
}

#else

/*
 * The table entries of corosync 3
 */

#define LINKS 2
#define SETTING_SECTION "totem."
#define SETTING_PREFIX SETTING_SECTION "iba_"
#define HOST_DSCP SETTING_SECTION "ip_dscp"

/* The host has one ring, and its reload and statistics know no context. */
static void *running_ring;

struct settings {
	struct totemiba_setting *items;
	size_t count;
};

static void settings_free (struct settings *settings)
{
	size_t i;

	for (i = 0; i < settings->count; i++) {
		free ((char *)settings->items[i].value);
	}
	free (settings->items);
}

/*
 * Returns a copy of the value, or NULL. The parser stores keys that it does not
 * know as strings. It knows ip_dscp since 3.1.10, and stores that as a byte.
 */
static char *setting_text (icmap_map_t map, const char *key)
{
	char digits[sizeof ("255")];
	uint8_t byte;
	char *text;

	if (icmap_get_uint8_r (map, key, &byte) == CS_OK) {
		snprintf (digits, sizeof (digits), "%u", byte);
		return (strdup (digits));
	}
	return (icmap_get_string_r (map, key, &text) == CS_OK ? text : NULL);
}

/* The key is not copied. */
static int settings_add (struct settings *settings, icmap_map_t map, const char *key)
{
	struct totemiba_setting *items;
	char *value;

	items = realloc (settings->items, (settings->count + 1) * sizeof (*items));
	if (items == NULL) {
		return (-1);
	}
	settings->items = items;

	value = setting_text (map, key);
	if (value == NULL) {
		return (-1);
	}
	items[settings->count].key = key + strlen (SETTING_SECTION);
	items[settings->count].value = value;
	settings->count++;
	return (0);
}

static int settings_read (struct settings *settings, icmap_map_t map)
{
	icmap_iter_t iter = icmap_iter_init_r (map, SETTING_PREFIX);
	const char *key;
	int res = 0;

	if (iter == NULL) {
		return (-1);
	}
	while (res == 0 && (key = icmap_iter_next (iter, NULL, NULL)) != NULL) {
		res = settings_add (settings, map, key);
	}
	icmap_iter_finalize (iter);
	if (res == 0 && icmap_get_r (map, HOST_DSCP, NULL, NULL, NULL) == CS_OK) {
		res = settings_add (settings, map, HOST_DSCP);
	}
	return (res);
}

/*
 * mtu_changed subtracts headers whose size is private to totemsrp. The first
 * call shows how much that is.
 */
static void lower_net_mtu (const struct glue *glue, void (*mtu_changed) (void *, int))
{
	unsigned int wanted = totemiba_ring_net_mtu (glue->ring);

	if (wanted < glue->totem_config->net_mtu) {
		unsigned int headers;

		mtu_changed (glue->context, (int)wanted);
		headers = wanted - glue->totem_config->net_mtu;
		mtu_changed (glue->context, (int)(wanted + headers));
	}
}

/* A host with the first version of our patch cannot remove a key, so it gets none for peers. */
static void update_peer_stats (void *ring)
{
#ifdef TOTEMIBA_HOST_HAS_STATS_DEL
	totemiba_ring_peer_stats_update (ring, stats_iba_add, stats_iba_del);
#else
	(void)ring;
#endif
}

int totemiba_initialize (
	qb_loop_t *loop,
	void **iba_context,
	struct totem_config *totem_config,
	totemsrp_stats_t *stats,
	void *context,
	totemiba_deliver_fn_t deliver_fn,
	totemiba_iface_change_fn_t iface_change_fn,
	void (*mtu_changed) (void *context, int net_mtu),
	void (*target_set_completed) (void *context))
{
	const struct glue host = {
		.loop = loop,
		.totem_config = totem_config,
		.context = context,
		.deliver_fn = deliver_fn,
		.iface_change_fn = iface_change_fn,
		.target_set_completed = target_set_completed,
	};
	struct totemiba_config config = { .ring_number = 0, .ring_count = 1 };
	struct settings settings = { NULL, 0 };
	void *ring = NULL;
	const char *stat_name;
	unsigned int i;
	int link;

	if (iba_context == NULL || totem_config == NULL || deliver_fn == NULL ||
	    iface_change_fn == NULL || mtu_changed == NULL || target_set_completed == NULL) {
		return (-1);
	}
	if (stats != NULL) {
		config.send_failures = &stats->continuous_sendmsg_failures;
	}

	/* The host reads its node id from here, and may start before the address exists. */
	for (link = 0; link < LINKS; link++) {
		totem_config->interfaces[link].boundto = totem_config->interfaces[link].bindnet;
		totem_config->interfaces[link].boundto.nodeid = totem_config->node_id;
	}

	if (settings_read (&settings, icmap_get_global_map ()) == 0) {
		config.settings = settings.items;
		config.setting_count = settings.count;
		ring = open_ring (&host, &config);
	} else {
		log_text (totem_config, LOG_ERR, "Cannot read the " SETTING_PREFIX "* keys");
	}
	settings_free (&settings);
	if (ring == NULL) {
		return (-1);
	}

	lower_net_mtu (totemiba_ring_glue (ring), mtu_changed);
	*iba_context = running_ring = ring;
	for (i = 0; (stat_name = totemiba_ring_stat_name (ring, i)) != NULL; i++) {
		stats_iba_add (stat_name);
	}
	update_peer_stats (ring);
	return (0);
}

int totemiba_stat_get (const char *name, uint64_t *value)
{
	return (totemiba_ring_stat (running_ring, name, value));
}

int totemiba_token_target_node_set (void *iba_context, unsigned int nodeid)
{
	return (totemiba_ring_target_node (iba_context, nodeid));
}

/* The links are settled at start, and totemiba_reload_check keeps them so. */
int totemiba_iface_set (
	void *iba_context,
	const struct totem_ip_address *local,
	unsigned short ip_port,
	unsigned int ring_no)
{
	(void)local;
	(void)ip_port;
	return (iba_context != NULL && ring_no < LINKS ? 0 : -1);
}

int totemiba_reload_check (const struct totem_config *totem_config, icmap_map_t map)
{
	struct totemiba_config config = { .ring_number = 0, .ring_count = 1 };
	struct settings settings = { NULL, 0 };
	int link;
	int res;

	for (link = LINKS; link < INTERFACE_MAX; link++) {
		if (totem_config->interfaces[link].configured) {
			log_text (totem_config, LOG_ERR, "The iba transport has links 0 and 1 only");
			return (-1);
		}
	}
	res = settings_read (&settings, map);
	if (res == 0) {
		config.settings = settings.items;
		config.setting_count = settings.count;
		describe (totem_config, &config);
		res = totemiba_ring_check_reload (running_ring, &config);
	}
	settings_free (&settings);
	return (res);
}

/* The nodelist and the timeouts are read from the host when they are needed. */
int totemiba_reconfigure (void *iba_context, struct totem_config *totem_config)
{
	if (iba_context == NULL || totem_config == NULL) {
		return (-1);
	}
	update_peer_stats (iba_context);
	return (0);
}

int totemiba_ifaces_get (void *iba_context, char ***status, unsigned int *iface_count)
{
	static char ok[] = "OK";
	static char faulty[] = "FAULTY: no usable RDMA port";
	/* The host reads one for each link in the nodelist, whatever the count says. */
	static char *statuses[INTERFACE_MAX];
	const struct glue *glue = totemiba_ring_glue (iba_context);
	unsigned int link;

	if (glue == NULL) {
		return (-1);
	}
	for (link = 0; link < INTERFACE_MAX; link++) {
		statuses[link] = totemiba_ring_port_mtu (iba_context, link) != 0 ? ok : faulty;
	}
	if (status != NULL) {
		*status = statuses;
	}
	if (iface_count != NULL) {
		*iface_count = glue->interface[1].configured ? 2 : 1;
	}
	return (0);
}

static const struct totem_ip_address *find_member (
	const struct totem_interface *interface,
	unsigned int nodeid)
{
	int i;

	for (i = 0; interface->configured && i < interface->member_count; i++) {
		if (interface->member_list[i].nodeid == nodeid) {
			return (&interface->member_list[i]);
		}
	}
	return (NULL);
}

int totemiba_nodestatus_get (
	void *iba_context,
	unsigned int nodeid,
	struct totem_node_status *node_status)
{
	const struct glue *glue = totemiba_ring_glue (iba_context);
	unsigned int i;

	if (glue == NULL || node_status == NULL || find_member (glue->interface, nodeid) == NULL) {
		return (-1);
	}
	node_status->nodeid = nodeid;

	for (i = 0; i < LINKS; i++) {
		const struct totem_ip_address *member = find_member (&glue->interface[i], nodeid);
		struct knet_link_status *link = &node_status->link_status[i];

		if (member == NULL) {
			continue;
		}
		link->enabled = 1;
		link->mtu = totemiba_ring_datagram_limit (iba_context, nodeid, i);
		if (link->mtu == 0) {
			link->mtu = totemiba_ring_port_mtu (iba_context, i);
		}
		/* totemsrp has filled in reachable from the membership. */
		link->connected = node_status->reachable &&
			totemiba_ring_reaches (iba_context, nodeid, i);
		snprintf (link->src_ipaddr, sizeof (link->src_ipaddr), "%s",
			totemip_print (&glue->interface[i].boundto));
		snprintf (link->dst_ipaddr, sizeof (link->dst_ipaddr), "%s", totemip_print (member));
	}
	return (0);
}

#ifdef TOTEMIBA_HOST_WRAPS_KNET
#include "totemiba_knet.c"
#endif

#endif /* HOST_MAJOR */
