/* SPDX-License-Identifier: BSD-3-Clause */

#include "addresses.h"

#include <arpa/inet.h>
#include <string.h>

#include "loop.h"
#include "rule.h"

#define MAX_ADDRESSES 8

static struct {
	struct totem_ip_address bindnet, own;
} known[MAX_ADDRESSES];
static int known_count, lookup_count;

struct totem_ip_address address_parse(const char *text, uint32_t nodeid)
{
	struct totem_ip_address address = { nodeid, strchr(text, ':') ? AF_INET6 : AF_INET, { 0 } };

	RULE(inet_pton(address.family, text, address.addr) == 1, "a test's address is valid");
	return address;
}

void addresses_add(const char *bindnet, const char *own)
{
	RULE(known_count < MAX_ADDRESSES, "a test has few addresses");
	known[known_count].bindnet = address_parse(bindnet, 0);
	known[known_count++].own = address_parse(own, 0);
}

void addresses_clear(void)
{
	known_count = lookup_count = 0;
}

int addresses_lookup_count(void)
{
	return lookup_count;
}

int totemip_iface_check(struct totem_ip_address *bindnet, struct totem_ip_address *boundto,
			int *interface_up, int *interface_num, int mask_high_bit)
{
	RULE(loop_is_this_thread(), "only the loop's thread looks up addresses");
	lookup_count++;
	for (int i = 0; i < known_count; i++) {
		uint32_t derived;

		if (memcmp(known[i].bindnet.addr, bindnet->addr, sizeof(bindnet->addr)) != 0)
			continue;
		*boundto = known[i].own;
		memcpy(&derived, boundto->addr, sizeof(derived));
		derived = ntohl(derived) & (mask_high_bit ? INT32_MAX : UINT32_MAX);
		boundto->nodeid = bindnet->nodeid != 0 ? bindnet->nodeid : derived;
		*interface_up = 1;
		*interface_num = i + 1;
		return 0;
	}
	return -1;
}
