/* SPDX-License-Identifier: BSD-3-Clause */

/* Nodes on a real RDMA device, which has both of the addresses given on the command line. */
#pragma once

#include "node.h"

#define DEVICE_NODES 2

extern const char *device_addresses[DEVICE_NODES];

/* Node `index + 1`, configured with one ring on that address and not yet initialized. */
struct node *device_node(int index);

/* The same, once it has joined its group and been reported to the host. */
struct node *started_device_node(int index);
