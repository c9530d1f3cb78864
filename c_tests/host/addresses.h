/* SPDX-License-Identifier: BSD-3-Clause */

/* The addresses that the stand-in believes it has, whatever the machine's are. */
#pragma once

#include "totemiba.h"

struct totem_ip_address address_parse(const char *text, uint32_t nodeid);

/* From now on, looking up `bindnet` finds `own`. */
void addresses_add(const char *bindnet, const char *own);
void addresses_clear(void);

/* How often the transport has asked for its address. */
int addresses_lookup_count(void);
