/* SPDX-License-Identifier: BSD-3-Clause */

#include "node.h"

#include <string.h>

#include <totemiba_ffi.h>

#include "addresses.h"
#include "log.h"
#include "loop.h"
#include "rule.h"

#define MAX_NODES 4
/* A host copies this much of a token, whatever its length. */
#define HOST_READS_BYTES 1090
/* Longer than any test, so that a node never concludes that it is cut off. */
#define TOKEN_TIMEOUT_MS 3600000

static struct node nodes[MAX_NODES];
static int node_count;
static bool initializing;

static void check_callback(void)
{
	RULE(!initializing, "initialize calls no callback");
	RULE(loop_is_this_thread(), "callbacks run on the loop's thread");
}

static void deliver(void *context, const void *message, unsigned int length)
{
	struct node *node = context;
	struct frame frame = frame_read(message, length);
	uint8_t start[HOST_READS_BYTES];

	check_callback();
	RULE(length <= (frame.type == JOIN ? MEMBERSHIP_MAX_BYTES : FRAME_SIZE_MAX),
	     "a frame fits the host's buffers");
	RULE(node->delivery_count < MAX_DELIVERIES, "deliveries come to an end");
	memcpy(start, message, sizeof(start));
	node->deliveries[node->delivery_count++] = (struct delivery){ frame, node->depth };
	if (node->on_frame == NULL)
		return;
	node->depth++;
	node->on_frame(node, frame);
	node->depth--;
	RULE(memcmp(start, message, sizeof(start)) == 0 && frame_read(message, length).id == frame.id,
	     "a buffer stays intact until its delivery returns");
}

static void iface_change(void *context, const struct totem_ip_address *address)
{
	struct node *node = context;

	check_callback();
	RULE(address->nodeid != 0, "a reported address has a node id");
	RULE(node->report_count < MAX_REPORTS, "reports come to an end");
	node->reports[node->report_count++] = *address;
	if (node->on_report != NULL)
		node->on_report(node);
}

static void target_set_completed(void *context)
{
	struct node *node = context;

	check_callback();
	node->targets_set++;
	if (node->on_target_set != NULL)
		node->on_target_set(node);
}

struct node *node_new(uint32_t nodeid)
{
	RULE(node_count < MAX_NODES, "a test has few nodes");
	struct node *node = memset(&nodes[node_count++], 0, sizeof(*node));

	node->config = (struct totem_config){
		.interfaces = node->interfaces,
		.node_id = nodeid,
		.net_mtu = CONFIGURED_NET_MTU,
		.window_size = 50,
		.max_messages = 17,
		.token_timeout = TOKEN_TIMEOUT_MS,
		.totem_logging_configuration = log_configuration(),
#if STAND_IN_MAJOR == 2
		.crypto_cipher_type = "none",
		.crypto_hash_type = "none",
#endif
	};
	return node;
}

void node_add_ring(struct node *node, const char *bindnet, const char *own)
{
	RULE(node->config.interface_count < MAX_RINGS, "a node has at most two rings");
	node->interfaces[node->config.interface_count++] = (struct totem_interface){
		.bindnet = address_parse(bindnet, 0),
		.mcast_addr = address_parse(GROUP, 0),
		.ip_port = 5405,
	};
	if (own != NULL)
		addresses_add(bindnet, own);
}

struct initialize_arguments node_arguments(struct node *node, int ring_number)
{
	return (struct initialize_arguments){
		.ring = &node->rings[ring_number],
		.config = &node->config,
#if STAND_IN_STATS
		.stats = &node->stats,
#endif
		.ring_number = ring_number,
		.context = node,
		.deliver = deliver,
		.iface_change = iface_change,
		.target_set_completed = target_set_completed,
	};
}

int initialize_with(struct initialize_arguments arguments)
{
	initializing = true;
	int result = totemiba_initialize(loop_handle(), arguments.ring, arguments.config,
#if STAND_IN_STATS
					 arguments.stats,
#endif
					 arguments.ring_number, arguments.context, arguments.deliver,
					 arguments.iface_change, arguments.target_set_completed);
	initializing = false;
	return result;
}

void node_initialize(struct node *node)
{
	for (unsigned int i = 0; i < node->config.interface_count; i++) {
		RULE(initialize_with(node_arguments(node, (int)i)) == 0 && node->rings[i] != NULL,
		     "a good configuration is accepted");
		totemiba_net_mtu_adjust(node->rings[i], &node->config);
	}
}

struct node *node_without_device(void)
{
	struct node *node = node_new(1);

	node_add_ring(node, NOWHERE_NETWORK, NOWHERE);
	node_initialize(node);
	return node;
}

void node_target(struct node *node, const char *address)
{
	struct totem_ip_address target = address_parse(address, 0);

	RULE(totemiba_token_target_set(node->rings[0], &target) == 0, "a target is accepted");
}

void nodes_finalize(void)
{
	for (; node_count > 0; node_count--)
		for (int i = 0; i < MAX_RINGS; i++)
			totemiba_finalize(nodes[node_count - 1].rings[i]);
}
