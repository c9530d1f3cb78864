// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* Packets that the switch drops on command. SMPs always pass, so the subnet manager sees no fault. */
#include <stdlib.h>
#include <string.h>

#include "switch.h"

#define MAX_FAULTS 32
#define ANY_PORT 0
#define GENERAL_SERVICES_QP 1
#define SUBNET_ADMINISTRATION 3

typedef bool matcher(const uint8_t *packet);

static struct fault {
	int from, to, percent;
	size_t spared_bytes;
	matcher *matches;
} faults[MAX_FAULTS];
static int fault_count;

static bool is_anything(const uint8_t *packet)
{
	(void)packet;
	return true;
}

/* IPoIB's broadcast group, whose MGID ends in four bytes of ones, is spared: it carries ARP. */
static bool is_multicast(const uint8_t *packet)
{
	const uint8_t *mgid_end = packet + LRH_BYTES + GRH_BYTES - 4;

	return get16(packet + 2) >= FIRST_MLID && grh_bytes(packet) &&
	       memcmp(mgid_end, "\xff\xff\xff\xff", 4) != 0;
}

static bool is_unicast(const uint8_t *packet)
{
	return get16(packet + 2) < FIRST_MLID;
}

static bool is_administration(const uint8_t *packet)
{
	const uint8_t *bth = packet + LRH_BYTES + grh_bytes(packet), *mad = bth + BTH_BYTES + DETH_BYTES;

	return bth[5] == 0 && get16(bth + 6) == GENERAL_SERVICES_QP && mad[1] == SUBNET_ADMINISTRATION;
}

/* Returns false if there is no such kind of traffic, or no room. */
bool add_fault(int from, int to, const char *traffic, size_t spared_bytes, int percent)
{
	static const struct {
		const char *name;
		matcher *matches;
	} kinds[] = {
		{ "all", is_anything },
		{ "multicast", is_multicast },
		{ "unicast", is_unicast },
		{ "administration", is_administration },
	};

	for (size_t i = 0; i < sizeof kinds / sizeof *kinds && fault_count < MAX_FAULTS; i++) {
		if (strcmp(traffic, kinds[i].name) == 0) {
			faults[fault_count++] = (struct fault){ from, to, percent, spared_bytes, kinds[i].matches };
			return true;
		}
	}
	return false;
}

void clear_faults(void)
{
	fault_count = 0;
	count.faulted = 0;
}

bool is_faulted(int from, int to, const uint8_t *packet, size_t length)
{
	if (is_management(packet) || length < SMP_OFFSET + grh_bytes(packet) + ICRC_BYTES)
		return false;
	for (const struct fault *fault = faults; fault < faults + fault_count; fault++)
		if ((fault->from == ANY_PORT || fault->from == from) &&
		    (fault->to == ANY_PORT || fault->to == to) && fault->matches(packet) &&
		    length > fault->spared_bytes && rand() % 100 < fault->percent)
			return true;
	return false;
}
