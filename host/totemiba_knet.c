/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The glue that puts RDMA beside knet on corosync 3. totemiba.c includes it.
 *
 * These functions stand in knet's row of the transport table, and get knet's
 * own context. Each shows its call to the library, and passes on to knet what
 * the library does not take.
 */

/* The host has one ring, and knet's callbacks have no room for a context of ours. */
static struct {
	struct glue glue;
	void *knet;
	bool has_our_buffers;
} beside;

static void host_knet_token_send (void *data, void *message, unsigned int length)
{
	(void)data;
	totemknet_token_send (beside.knet, message, length);
}

static const struct totemiba_knet_host knet_services = {
	.token_send = host_knet_token_send,
	.stat_add = stats_iba_add,
	.stat_remove = stats_iba_del,
};

static TOTEMNET_CALLBACK_RESULT on_knet_message (
	void *context,
	const void *msg,
	unsigned int msg_len,
	const struct sockaddr_storage *system_from)
{
	if (totemiba_beside_admit (beside.glue.ring, msg, msg_len)) {
		beside.glue.deliver_fn (context, msg, msg_len, system_from);
	}
	/* The result is void before 3.1.8, and knet ignores it since. */
	return ((TOTEMNET_CALLBACK_RESULT)0);
}

/* A configuration for the library, with all that it points to. */
struct knet_description {
	struct totemiba_knet_config config;
	struct totemiba_config totem;
	struct totemiba_knet_link links[INTERFACE_MAX];
	struct settings settings;
};

static void knet_describe (const struct totem_config *totem_config, struct knet_description *it)
{
	icmap_map_t map = icmap_get_global_map ();
	char key[ICMAP_KEYNAME_MAXLEN];
	unsigned int link;

	for (link = 0; link < INTERFACE_MAX; link++) {
		snprintf (key, sizeof (key), SETTING_SECTION "interface.%u.mcastaddr", link);
		it->links[link].mcastaddr = setting_text (map, key);
		it->links[link].port = totem_config->interfaces[link].ip_port;
	}
	/* A failure leaves no settings, and so closes RDMA, which may lack a new key. */
	it->settings = (struct settings){ NULL, 0 };
	settings_read (&it->settings, totem_config, map);
	it->totem = described (totem_config, &it->settings);
	it->config = (struct totemiba_knet_config){
		.totem = &it->totem,
		.node_id = totem_config->node_id,
		.cluster_name = setting_text (map, SETTING_SECTION "cluster_name"),
		.links = it->links,
		.link_count = INTERFACE_MAX,
	};
}

static void knet_description_free (struct knet_description *it)
{
	unsigned int link;

	settings_free (&it->settings);
	for (link = 0; link < INTERFACE_MAX; link++) {
		free ((char *)it->links[link].mcastaddr);
	}
	free ((char *)it->config.cluster_name);
}

static void configure_beside (void)
{
	struct knet_description description;

	knet_describe (beside.glue.totem_config, &description);
	beside.has_our_buffers = totemiba_beside_configure (beside.glue.ring, &description.config);
	knet_description_free (&description);
}

static void on_flow_control (
	int32_t event,
	const char *key,
	struct icmap_notify_value new_value,
	struct icmap_notify_value old_value,
	void *data)
{
	(void)event;
	(void)key;
	(void)new_value;
	(void)old_value;
	(void)data;
	if (!is_reloading ()) {
		configure_beside ();
	}
}

/* The host does not tell the transport when a client changes such a key in cmap. */
static void track_flow_control (const char *key)
{
	icmap_track_t track;

	if (icmap_track_add (key, ICMAP_TRACK_MODIFY, on_flow_control, NULL, &track) != CS_OK) {
		log_text (beside.glue.totem_config, LOG_WARNING,
			"Only a reload will resize the RDMA queues: cmap cannot be tracked");
	}
}

int totemiba_knet_initialize (
	qb_loop_t *loop,
	void **knet_context,
	struct totem_config *totem_config,
	totemsrp_stats_t *stats,
	void *context,
	totemiba_deliver_fn_t deliver_fn,
	totemiba_iface_change_fn_t iface_change_fn,
	void (*mtu_changed) (void *context, int net_mtu),
	void (*target_set_completed) (void *context))
{
	struct totemiba_config config = { .ring_number = 0, .ring_count = 1 };

	beside.glue = (struct glue){
		.loop = loop,
		.totem_config = totem_config,
		.interface = totem_config->interfaces,
		.context = context,
		.deliver_fn = deliver_fn,
	};
	if (totemknet_initialize (loop, knet_context, totem_config, stats, context,
	    on_knet_message, iface_change_fn, mtu_changed, target_set_completed) == -1) {
		return (-1);
	}
	beside.knet = *knet_context;

	describe (totem_config, &config);
	beside.glue.ring = running_ring =
		totemiba_beside_open_v1 (&config, &host_services, &knet_services, &beside.glue);
	configure_beside ();
	track_flow_control ("runtime.config.totem.max_messages");
	track_flow_control ("runtime.config.totem.window_size");
	return (0);
}

int totemiba_knet_reconfigure (void *knet_context, struct totem_config *totem_config)
{
	configure_beside ();
	return (totemknet_reconfigure (knet_context, totem_config));
}

/* Both kinds of buffer come from malloc, so each side can free the other's. */
void *totemiba_knet_buffer_alloc (void)
{
	return (beside.has_our_buffers ? totemiba_buffer_alloc () : totemknet_buffer_alloc ());
}

void totemiba_knet_buffer_release (void *ptr)
{
	if (beside.has_our_buffers) {
		totemiba_buffer_release (ptr);
	} else {
		totemknet_buffer_release (ptr);
	}
}

int totemiba_knet_token_send (void *knet_context, const void *msg, unsigned int msg_len)
{
	if (totemiba_beside_token_send (beside.glue.ring, msg, msg_len)) {
		return (0);
	}
	return (totemknet_token_send (knet_context, msg, msg_len));
}

int totemiba_knet_mcast_flush_send (void *knet_context, const void *msg, unsigned int msg_len)
{
	if (totemiba_beside_mcast_flush_send (beside.glue.ring, msg, msg_len)) {
		return (0);
	}
	return (totemknet_mcast_flush_send (knet_context, msg, msg_len));
}

int totemiba_knet_mcast_noflush_send (void *knet_context, const void *msg, unsigned int msg_len)
{
	if (totemiba_beside_mcast_noflush_send (beside.glue.ring, msg, msg_len)) {
		return (0);
	}
	return (totemknet_mcast_noflush_send (knet_context, msg, msg_len));
}

int totemiba_knet_recv_flush (void *knet_context)
{
	totemiba_recv_flush (beside.glue.ring);
	return (totemknet_recv_flush (knet_context));
}

int totemiba_knet_send_flush (void *knet_context)
{
	totemiba_send_flush (beside.glue.ring);
	return (totemknet_send_flush (knet_context));
}

void totemiba_knet_stats_clear (void *knet_context)
{
	totemiba_ring_stats_clear (beside.glue.ring);
	totemknet_stats_clear (knet_context);
}

int totemiba_knet_finalize (void *knet_context)
{
	totemiba_finalize (beside.glue.ring);
	return (totemknet_finalize (knet_context));
}
