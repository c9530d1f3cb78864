/* SPDX-License-Identifier: BSD-3-Clause */

#include "device.h"

#include "check.h"

const char *device_addresses[DEVICE_NODES];

struct node *device_node(int index)
{
	struct node *node = node_new((uint32_t)index + 1);

	node_add_ring(node, device_addresses[index], device_addresses[index]);
	return node;
}

struct node *started_device_node(int index)
{
	struct node *node = device_node(index);

	node_initialize(node);
	RUN_UNTIL(node->report_count > 0);
	return node;
}
