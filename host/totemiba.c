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
	/* What the ring was last told. */
	unsigned int window_size;
	unsigned int max_messages;
};

/*
 * The host's loop
 */

/* The host can change these without telling the transport: by cmap, or by a reload on 2.x. */
static void follow_flow_control (struct glue *glue)
{
	const struct totem_config *totem_config = glue->totem_config;

	if (glue->window_size != totem_config->window_size ||
	    glue->max_messages != totem_config->max_messages) {
		glue->window_size = totem_config->window_size;
		glue->max_messages = totem_config->max_messages;
		totemiba_ring_resize (glue->ring, glue->window_size, glue->max_messages);
	}
}

#if HOST_MAJOR == 1
static int on_readable (hdb_handle_t loop, int fd, int revents, void *data)
#else
static int32_t on_readable (int32_t fd, int32_t revents, void *data)
#endif
{
	struct glue *glue = data;

#if HOST_MAJOR == 1
	(void)loop;
#endif
	(void)fd;
	(void)revents;
	follow_flow_control (glue);
	totemiba_ring_readable (glue->ring);
	return (0);
}

static void on_timer (void *data)
{
	struct glue *glue = data;

	follow_flow_control (glue);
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
	glue->window_size = totem_config->window_size;
	glue->max_messages = totem_config->max_messages;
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
#define HOST_DSCP "ip_dscp"

struct settings {
	struct totemiba_setting *items;
	size_t count;
};

/* The host has one ring, and its reload and statistics know no context. */
static void *running_ring;

static void settings_free (struct settings *settings)
{
	size_t i;

	for (i = 0; i < settings->count; i++) {
		free ((char *)settings->items[i].key);
		free ((char *)settings->items[i].value);
	}
	free (settings->items);
	*settings = (struct settings){ NULL, 0 };
}

static char *number_text (unsigned int number)
{
	char digits[sizeof ("4294967295")];

	snprintf (digits, sizeof (digits), "%u", number);
	return (strdup (digits));
}

/*
 * Returns a copy of the value, or NULL. The parser stores the keys that it does
 * not know as strings, and which it knows depends on the release.
 */
static char *setting_text (icmap_map_t map, const char *key)
{
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	char *text;

	if (icmap_get_uint8_r (map, key, &u8) == CS_OK) {
		return (number_text (u8));
	}
	if (icmap_get_uint16_r (map, key, &u16) == CS_OK) {
		return (number_text (u16));
	}
	if (icmap_get_uint32_r (map, key, &u32) == CS_OK) {
		return (number_text (u32));
	}
	return (icmap_get_string_r (map, key, &text) == CS_OK ? text : NULL);
}

/* Copies the key, and takes over the value. */
static int settings_add (struct settings *settings, const char *key, char *value)
{
	struct totemiba_setting *items;

	items = realloc (settings->items, (settings->count + 1) * sizeof (*items));
	if (items == NULL) {
		free (value);
		return (-1);
	}
	settings->items = items;
	items += settings->count++;
	*items = (struct totemiba_setting){ strdup (key), value };
	return (items->key != NULL ? 0 : -1);
}

/* Adds each key that starts with `prefix`, less its first `skip` characters. */
static int settings_add_all (
	struct settings *settings,
	icmap_map_t map,
	const char *prefix,
	size_t skip)
{
	icmap_iter_t iter = icmap_iter_init_r (map, prefix);
	const char *key;
	int res = 0;

	if (iter == NULL) {
		return (-1);
	}
	while (res == 0 && (key = icmap_iter_next (iter, NULL, NULL)) != NULL) {
		res = settings_add (settings, key + skip, setting_text (map, key));
	}
	icmap_iter_finalize (iter);
	return (res);
}

/* Reads what `struct totemiba_config` has no field for. Logs a failure. */
static int settings_read (
	struct settings *settings,
	const struct totem_config *totem_config,
	icmap_map_t map)
{
	static const char *const priorities[LINKS] = {
		"interface.0.knet_link_priority",
		"interface.1.knet_link_priority",
	};
	const struct totem_interface *links = totem_config->interfaces;
	char *dscp = setting_text (map, SETTING_SECTION HOST_DSCP);
	int res = settings_add_all (settings, map, SETTING_PREFIX, strlen (SETTING_SECTION));
	int link;

	if (dscp != NULL) {
		res |= settings_add (settings, HOST_DSCP, dscp);
	}
	if (totem_config->transport_number == TOTEM_TRANSPORT_RDMA && links[1].configured) {
		for (link = 0; link < LINKS; link++) {
			res |= settings_add (settings, priorities[link],
				number_text (links[link].knet_link_priority));
		}
	}
	if (res != 0) {
		log_text (totem_config, LOG_ERR, "Cannot read the " SETTING_PREFIX "* keys");
		settings_free (settings);
	}
	return (res);
}

/* The result points into both arguments. */
static struct totemiba_config described (
	const struct totem_config *totem_config,
	const struct settings *settings)
{
	struct totemiba_config config = {
		.ring_count = 1,
		.settings = settings->items,
		.setting_count = settings->count,
	};

	describe (totem_config, &config);
	return (config);
}

/* Calls a function of the running ring with this configuration. */
static int with_config (
	int (*function) (void *ring, const struct totemiba_config *config),
	const struct totem_config *totem_config,
	icmap_map_t map)
{
	struct settings settings = { NULL, 0 };
	int res = settings_read (&settings, totem_config, map);

	if (res == 0) {
		const struct totemiba_config config = described (totem_config, &settings);

		res = function (running_ring, &config);
	}
	settings_free (&settings);
	return (res);
}

/* Where the host has this key, corosync-cfgtool takes its exit status from it alone. */
static void fail_reload (const char *reason)
{
#ifdef TOTEMIBA_HOST_HAS_RELOAD_ERROR
	icmap_set_string ("config.reload_error_message", reason);
#else
	(void)reason;
#endif
}

static bool is_reloading (void)
{
	uint8_t reloading;

	return (icmap_get_uint8 ("config.reload_in_progress", &reloading) == CS_OK && reloading);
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

/*
 * Gives the ring the configuration that the host has made its own. Until the
 * first call the ring refuses the reloads that would need one, as it must with
 * an earlier patch, which does not read the links anew.
 */
static int reconfigure_ring (const struct totem_config *totem_config)
{
	int res = 0;

#ifdef TOTEMIBA_HOST_SHARES_CONFIG
	res = with_config (totemiba_ring_reconfigure, totem_config, icmap_get_global_map ());
#else
	(void)totem_config;
#endif
	update_peer_stats (running_ring);
	return (res);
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
	void *ring;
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

	if (settings_read (&settings, totem_config, icmap_get_global_map ()) == -1) {
		return (-1);
	}
	config.settings = settings.items;
	config.setting_count = settings.count;
	ring = open_ring (&host, &config);
	settings_free (&settings);
	if (ring == NULL) {
		return (-1);
	}

	lower_net_mtu (totemiba_ring_glue (ring), mtu_changed);
	*iba_context = running_ring = ring;
	for (i = 0; (stat_name = totemiba_ring_stat_name (ring, i)) != NULL; i++) {
		stats_iba_add (stat_name);
	}
	reconfigure_ring (totem_config);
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

/* totemiba_reconfigure follows, and takes all links at once. */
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

/* Logs why not. */
static bool has_usable_links (const struct totem_config *totem_config)
{
	bool usable = totem_config->interfaces[0].configured;
	int link;

	for (link = LINKS; link < INTERFACE_MAX; link++) {
		usable = usable && !totem_config->interfaces[link].configured;
	}
	if (!usable) {
		log_text (totem_config, LOG_ERR,
			"The iba transport needs link 0, and can only add link 1.");
	}
	return (usable);
}

int totemiba_reload_check (const struct totem_config *totem_config, icmap_map_t map)
{
	if (!has_usable_links (totem_config)) {
		return (-1);
	}
	return (with_config (totemiba_ring_check_reload, totem_config, map));
}

int totemiba_reconfigure (void *iba_context, struct totem_config *totem_config)
{
	if (iba_context == NULL || totem_config == NULL) {
		return (-1);
	}
	/* The host also calls this at start, when nothing has changed. */
	if (!is_reloading () || reconfigure_ring (totem_config) == 0) {
		return (0);
	}
	fail_reload ("the new configuration was applied only in part");
	return (-1);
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

/* The host asks for a node's status since 3.1.1. */
#ifdef TOTEM_NODE_STATUS_STRUCTURE_VERSION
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
#endif

/* Each of these needs a patch that an older tree may lack. */
#ifdef TOTEMIBA_HOST_WRAPS_KNET
#include "totemiba_knet.c"
#endif
#ifdef TOTEMIBA_HOST_SHARES_CONFIG
#include "totemiba_config.c"
#endif

#endif /* HOST_MAJOR */
