/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The glue between corosync 3's reading of corosync.conf and the library.
 * totemiba.c includes it.
 *
 * The host reads a file for iba much as it reads one for knet. These functions
 * add the rest, in the same way at start and at a reload.
 */

#include <stdarg.h>

#include <corosync/logsys.h>

#include "totemconfig.h"
#include "totemsrp.h"

#define NODE_PREFIX "nodelist.node."

/* Whether the transport that was chosen at start is iba. */
static bool is_iba;

/* The keys of the file in force, and of the one that is being read. */
static struct settings running_file;
static struct settings new_file;

/* The host gives its transports a logger only after it has read the configuration. */
static void __attribute__((format (printf, 6, 7))) early_log_printf (
	int level,
	int subsys,
	const char *function,
	const char *file,
	int line,
	const char *format,
	...)
{
	va_list arguments;

	va_start (arguments, format);
	qb_log_from_external_source_va (function, file, format, level, line, subsys, arguments);
	va_end (arguments);
}

static void log_line (int level, const char *text)
{
	early_log_printf (level, _logsys_config_subsys_get ("TOTEM"),
		__func__, LOG_FILE_NAME, __LINE__, "%s", text);
}

static int __attribute__((format (printf, 1, 2))) refuse (const char *format, ...)
{
	char text[512];
	va_list arguments;

	va_start (arguments, format);
	vsnprintf (text, sizeof (text), format, arguments);
	va_end (arguments);
	log_line (LOG_ERR, text);
	return (-1);
}

static bool has_value (icmap_map_t map, const char *key, const char *value)
{
	char *text = setting_text (map, key);
	bool matches = text != NULL && strcmp (text, value) == 0;

	free (text);
	return (matches);
}

/*
 * The file, before the host reads it
 */

/* Gives a node without an id the one that udp would derive from its address. */
static int derive_node_id (icmap_map_t map, unsigned int position, const char *ring0_addr)
{
	char key[ICMAP_KEYNAME_MAXLEN];
	struct totem_ip_address address;
	uint32_t nodeid;

	snprintf (key, sizeof (key), NODE_PREFIX "%u.nodeid", position);
	if (icmap_get_uint32_r (map, key, &nodeid) == CS_OK && nodeid != 0) {
		return (0);
	}
	if (totemip_parse (&address, ring0_addr, TOTEM_IP_VERSION_4) != 0) {
		return (refuse ("the node at '%s' needs a nodeid: one is derived only from an "
			"IPv4 address", ring0_addr));
	}
	memcpy (&nodeid, address.addr, sizeof (nodeid));
	nodeid = ntohl (nodeid);
	if (has_value (map, SETTING_SECTION "clear_node_high_bit", "yes")) {
		nodeid &= 0x7FFFFFFF;
	}
	if (icmap_set_uint32_r (map, key, nodeid) != CS_OK) {
		return (refuse ("Cannot store %s", key));
	}
	return (0);
}

/* The host would write past the end of its list of a link's nodes, whatever the transport. */
static int prepare_nodes (icmap_map_t map)
{
	unsigned int counts[INTERFACE_MAX] = { 0 };
	size_t i;

	for (i = 0; i < new_file.count; i++) {
		const struct totemiba_setting *item = &new_file.items[i];
		unsigned int position;
		unsigned int link;
		int end = 0;

		if (sscanf (item->key, NODE_PREFIX "%u.ring%u_addr%n", &position, &link, &end) != 2 ||
		    item->key[end] != '\0' || item->value == NULL || link >= INTERFACE_MAX) {
			continue;
		}
		if (++counts[link] > PROCESSOR_COUNT_MAX) {
			return (refuse ("the nodelist has more than %d nodes, which is all that "
				"corosync can hold", PROCESSOR_COUNT_MAX));
		}
		if (is_iba && link == 0 && derive_node_id (map, position, item->value) == -1) {
			return (-1);
		}
	}
	return (0);
}

/* `running` is NULL at start. */
static int prepare_file (icmap_map_t map, const struct totemiba_file *running)
{
	struct totemiba_file file;

	settings_free (&new_file);
	if (settings_add_all (&new_file, map, SETTING_SECTION, 0) == -1 ||
	    settings_add_all (&new_file, map, "nodelist.", 0) == -1 ||
	    settings_add_all (&new_file, map, "nozzle.", 0) == -1) {
		return (refuse ("Cannot copy the configuration's keys"));
	}
	file = (struct totemiba_file){ new_file.items, new_file.count };
	if (is_iba && totemiba_file_check (&file, running, log_line) == -1) {
		return (-1);
	}
	return (prepare_nodes (map));
}

/* Warns of the new file's idle keys, and makes it the one in force. */
static void accept_file (const struct totem_config *totem_config, const struct totemiba_file *running)
{
	const struct totemiba_file file = { new_file.items, new_file.count };

	if (is_iba || totem_config->transport_number == TOTEM_TRANSPORT_KNET) {
		totemiba_file_warn (&file, running, !is_iba, log_line);
	}
	settings_free (&running_file);
	running_file = new_file;
	new_file = (struct settings){ NULL, 0 };
}

/*
 * The links, after the host has read them
 */

/* Returns a buffer that the next call overwrites. */
static const char *link_key (unsigned int link, const char *name)
{
	static char key[ICMAP_KEYNAME_MAXLEN];

	snprintf (key, sizeof (key), SETTING_SECTION "interface.%u.%s", link, name);
	return (key);
}

static int read_group (struct totem_config *totem_config, icmap_map_t map, unsigned int link)
{
	struct totem_ip_address *group = &totem_config->interfaces[link].mcast_addr;
	char *text = setting_text (map, link_key (link, "mcastaddr"));
	int res = 0;

	if (text == NULL) {
		text = setting_text (map, SETTING_SECTION "cluster_name");
		totemiba_derive_group (text, link,
			totem_config->interfaces[0].bindnet.family == AF_INET6, group);
		if (group->family != 0) {
			icmap_set_string_r (map, link_key (link, "mcastaddr"), totemip_print (group));
		}
	} else if (totemip_parse (group, text, totem_config->ip_version) != 0) {
		res = refuse ("failed to parse mcast address '%s'", text);
	}
	free (text);
	return (res);
}

/* Fills in what only udp's links have, and shows it in cmap as udp does. */
static int complete_links (struct totem_config *totem_config, icmap_map_t map, uint32_t position)
{
	char key[ICMAP_KEYNAME_MAXLEN];
	unsigned int link;

	for (link = 0; link < INTERFACE_MAX; link++) {
		struct totem_interface *interface = &totem_config->interfaces[link];
		char *address;

		/* An interface section alone makes no link. */
		interface->configured = interface->member_count > 0;
		if (!interface->configured) {
			continue;
		}
		interface->bindnet = interface->boundto = interface->local_ip;
		interface->ttl = 1;
		if (read_group (totem_config, map, link) == -1) {
			return (-1);
		}
		icmap_set_uint16_r (map, link_key (link, "mcastport"), interface->ip_port);

		snprintf (key, sizeof (key), NODE_PREFIX "%u.ring%u_addr", position, link);
		address = setting_text (map, key);
		if (address != NULL) {
			icmap_set_string_r (map, link_key (link, "bindnetaddr"), address);
		}
		free (address);
	}
	return (0);
}

/*
 * The start
 */

int totemiba_config_read (
	struct totem_config *totem_config,
	const char **error_string,
	uint64_t *warnings)
{
	icmap_map_t map = icmap_get_global_map ();

	is_iba = has_value (map, SETTING_SECTION "transport", "iba");
	if (prepare_file (map, NULL) == -1) {
		*error_string = "The configuration is not valid";
		return (-1);
	}
	if (totem_config_read (totem_config, error_string, warnings) == -1) {
		return (-1);
	}
	totem_config->totem_logging_configuration.log_printf = early_log_printf;
	totem_config->totem_logging_configuration.log_subsys_id = _logsys_config_subsys_get ("TOTEM");
	accept_file (totem_config, NULL);
	return (0);
}

int totemiba_config_validate (struct totem_config *totem_config, const char **error_string)
{
	icmap_map_t map = icmap_get_global_map ();
	uint32_t position;
	int res;

	/* The host refuses a file that does not list this node. */
	if (!is_iba || icmap_get_uint32_r (map, "nodelist.local_node_pos", &position) != CS_OK) {
		return (totem_config_validate (totem_config, error_string));
	}
	if (complete_links (totem_config, map, position) == -1 || !has_usable_links (totem_config)) {
		*error_string = "The configuration is not valid";
		return (-1);
	}
	/* The host allows a second link, priorities, crypto and large frames only to knet. */
	totem_config->transport_number = TOTEM_TRANSPORT_KNET;
	res = totem_config_validate (totem_config, error_string);
	totem_config->transport_number = TOTEM_TRANSPORT_RDMA;
	return (res);
}

#ifdef TOTEMIBA_HOST_WRAPS_KNET
static void test_beside_knet (const struct totem_config *totem_config)
{
	struct totem_ip_address own[INTERFACE_MAX];
	struct knet_description description;
	unsigned int link;

	for (link = 0; link < INTERFACE_MAX; link++) {
		own[link] = totem_config->interfaces[link].local_ip;
	}
	knet_describe (totem_config, &description);
	totemiba_beside_test (&description.config, own, log_line);
	knet_description_free (&description);
}
#endif

static int test_ring (void *ring, const struct totemiba_config *config)
{
	(void)ring;
	return (totemiba_ring_test (config, log_line));
}

int totemiba_config_test (const struct totem_config *totem_config)
{
	struct totem_config as_started = *totem_config;

#ifdef TOTEMIBA_HOST_WRAPS_KNET
	if (totem_config->transport_number == TOTEM_TRANSPORT_KNET) {
		test_beside_knet (totem_config);
	}
#endif
	if (!is_iba) {
		return (0);
	}
	totemsrp_net_mtu_adjust (&as_started);
	return (with_config (test_ring, &as_started, icmap_get_global_map ()));
}

/*
 * A reload
 */

int totemiba_reload_begin (icmap_map_t map)
{
	const struct totemiba_file running = { running_file.items, running_file.count };

	return (prepare_file (map, &running));
}

/* The host looks for a repeated id only at start, and keeps the id that it started with. */
static int check_node_ids (const struct totem_config *totem_config, icmap_map_t map, uint32_t position)
{
	const struct totem_interface *link = totem_config->interfaces;
	char key[ICMAP_KEYNAME_MAXLEN];
	uint32_t nodeid;
	int i, j;

	for (i = 0; i < link->member_count; i++) {
		for (j = 0; j < i; j++) {
			if (link->member_list[i].nodeid == link->member_list[j].nodeid) {
				return (refuse ("Nodeid %u appears twice in corosync.conf",
					link->member_list[i].nodeid));
			}
		}
	}
	snprintf (key, sizeof (key), NODE_PREFIX "%u.nodeid", position);
	if (icmap_get_uint32_r (map, key, &nodeid) != CS_OK || nodeid != totem_config->node_id) {
		return (refuse ("a reload cannot change this node's nodeid, or the address that it "
			"is derived from: undo that, or restart corosync"));
	}
	return (0);
}

int totemiba_reload_complete (struct totem_config *totem_config, icmap_map_t map)
{
	char *link_mode;
	uint32_t position;

	if (!is_iba) {
		return (0);
	}
	link_mode = setting_text (map, SETTING_SECTION "link_mode");
	snprintf (totem_config->link_mode, sizeof (totem_config->link_mode), "%s",
		link_mode != NULL ? link_mode : "passive");
	free (link_mode);

	if (icmap_get_uint32_r (map, "nodelist.local_node_pos", &position) != CS_OK) {
		return (refuse ("the new nodelist has no name or address of this node: put it back, "
			"or stop corosync here"));
	}
	if (complete_links (totem_config, map, position) == -1 ||
	    check_node_ids (totem_config, map, position) == -1) {
		return (-1);
	}
	return (0);
}

int totemiba_reload_accept (struct totem_config *totem_config, icmap_map_t map)
{
	const struct totemiba_file running = { running_file.items, running_file.count };

	if (is_iba) {
		/* The library changes keys by itself, without the host's phases. */
		totem_config->crypto_changed = 0;
		if (totemiba_reload_check (totem_config, map) == -1) {
			return (-1);
		}
	}
	accept_file (totem_config, &running);
	return (0);
}

void totemiba_reload_refused (struct totem_config *totem_config)
{
	if (!is_iba) {
		return;
	}
	totem_config->crypto_changed = 0;
	/* The host leaves this set after a syntax error. */
	icmap_set_uint8 ("config.totemconfig_reload_in_progress", 0);
	fail_reload ("the new configuration was refused");
}
