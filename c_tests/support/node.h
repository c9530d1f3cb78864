/* SPDX-License-Identifier: BSD-3-Clause */

/* One corosync node as the transport sees it: a configuration, and callbacks that keep a record. */
#pragma once

#include "frame.h"
#include "totemiba.h"

#define MAX_RINGS 2
#define MAX_REPORTS 8
#define MAX_DELIVERIES 16384
#define CONFIGURED_NET_MTU 1402
/* Recovery wraps a message in a second header. */
#define RECOVERY_HEADER_BYTES (2 * DATA_HEADER_BYTES)

/* Reserved for documentation, so no RDMA device has them and nothing is sent. */
#define NOWHERE_NETWORK "198.51.100.0"
#define NOWHERE "198.51.100.1"
#define NOWHERE_PEER "198.51.100.2"
#define ELSEWHERE_NETWORK "203.0.113.0"
#define ELSEWHERE "203.0.113.1"

#define GROUP "239.192.0.1"

struct delivery {
	struct frame frame;
	/* 0 unless it came from inside another delivery. */
	int depth;
};

struct node {
	struct totem_config config;
	struct totem_interface interfaces[MAX_RINGS];
#if STAND_IN_STATS
	totemsrp_stats_t stats;
#endif
	void *rings[MAX_RINGS];

	/* What the host does inside each callback; any may be NULL. */
	void (*on_frame)(struct node *node, struct frame frame);
	void (*on_report)(struct node *node);
	void (*on_target_set)(struct node *node);

	struct delivery deliveries[MAX_DELIVERIES];
	int delivery_count;
	int depth;
	struct totem_ip_address reports[MAX_REPORTS];
	int report_count;
	int targets_set;
};

/* A node with no rings yet. It lasts until `nodes_finalize`. */
struct node *node_new(uint32_t nodeid);

/* Configures a ring. `own` is the address that `bindnet` leads to, or NULL for none. */
void node_add_ring(struct node *node, const char *bindnet, const char *own);

/* Initializes each ring and adjusts the MTU, as a host does. */
void node_initialize(struct node *node);

/* An initialized node whose one ring has the address NOWHERE, and so no device. */
struct node *node_without_device(void);

void node_target(struct node *node, const char *address);
void nodes_finalize(void);

struct initialize_arguments {
	void **ring;
	struct totem_config *config;
	void *stats;
	int ring_number;
	void *context;
	void (*deliver)(void *context, const void *message, unsigned int length);
	void (*iface_change)(void *context, const struct totem_ip_address *address);
	void (*target_set_completed)(void *context);
};

struct initialize_arguments node_arguments(struct node *node, int ring_number);

/* Calls totemiba_initialize as this ABI does. */
int initialize_with(struct initialize_arguments arguments);
