// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* Forwarding, by the tables that the subnet manager has programmed and nothing else. */
#include "switch.h"

uint8_t switch_info[BLOCK_BYTES], linear[LIDS], multicast[2 * MLIDS];
struct counts count;

void emit(int port, uint8_t *packet, size_t length)
{
	size_t headers = SMP_OFFSET + ICRC_BYTES + grh_bytes(packet);

	if (port < 1 || port > port_count)
		count.no_route++;
	else if (ports[port].state < (is_management(packet) ? STATE_INIT : STATE_ACTIVE))
		count.not_active++;
	else if (length > headers + MTU_BYTES(ports[port].mtu))
		count.too_long++;
	else
		transmit(port, WIRE_PACKET, packet, length);
}

static void relay(int from, int to, uint8_t *packet, size_t length)
{
	if (is_faulted(from, to, packet, length))
		count.faulted++;
	else
		emit(to, packet, length);
}

void forward(int from, uint8_t *packet, size_t length)
{
	unsigned dlid = get16(packet + 2);

	if (dlid < LIDS && dlid <= get16(switch_info + SI_TOP)) {
		count.unicast++;
		relay(from, linear[dlid] == from ? 0 : linear[dlid], packet, length);
	} else if (dlid >= FIRST_MLID && dlid < FIRST_MLID + MLIDS) {
		count.multicast++;
		for (int port = 1; port <= port_count; port++)
			if (port != from && get16(multicast + 2 * (dlid - FIRST_MLID)) >> port & 1)
				relay(from, port, packet, length);
	} else {
		count.no_route++;
	}
}
