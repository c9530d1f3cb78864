/* SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause */
/* What the parts of the switch share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../wire.h"

#define MAX_PORTS 15 /* with port 0, one word of the multicast table */
#define LIDS 1024
#define MLIDS 1024
#define BLOCK_BYTES 64
#define SMP_OFFSET (LRH_BYTES + BTH_BYTES + DETH_BYTES)
#define SMP_PACKET_BYTES (SMP_OFFSET + MAD_BYTES + ICRC_BYTES)

/* Offsets in PortInfo and in SwitchInfo. */
enum { PI_LID = 16, PI_SM_LID = 18, PI_STATE = 32, PI_PHYS = 33, PI_MTU = 36 };
enum { SI_TOP = 6, SI_CHANGE = 11 };

struct port {
	int socket;
	bool pulled;
	uint8_t state, phys, mtu, speed, info[BLOCK_BYTES];
};

/* Packets that were forwarded, or dropped and why. */
struct counts {
	long unicast, multicast, no_route, not_active, too_long, overrun, faulted;
};

static inline unsigned get16(const uint8_t *p)
{
	return p[0] << 8 | p[1];
}

static inline void put16(uint8_t *p, unsigned value)
{
	p[0] = value >> 8;
	p[1] = value;
}

static inline bool is_management(const uint8_t *packet)
{
	return packet[0] >> 4 == VL_MANAGEMENT;
}

/* The length of a packet's GRH, which may be absent. */
static inline size_t grh_bytes(const uint8_t *packet)
{
	return (packet[1] & 3) == LNH_GLOBAL ? GRH_BYTES : 0;
}

/* link.c. Port 0 is the switch's own. */
extern struct port ports[MAX_PORTS + 1];
extern int port_count, mtu_cap;
int open_port(const char *interface);
void set_link(int port, uint8_t phys);
void reset_links(void);
void transmit(int port, unsigned ethertype, void *data, size_t length);
void receive(int port);

/* forward.c */
extern uint8_t switch_info[BLOCK_BYTES], linear[LIDS], multicast[2 * MLIDS];
extern struct counts count;
void emit(int port, uint8_t *packet, size_t length);
void forward(int from, uint8_t *packet, size_t length);

/* sma.c */
extern int switch_number;
void reboot(void);
void note_link_change(void);
bool repeat_trap(void);
void on_packet(int from, uint8_t *packet, size_t length);

/* fault.c */
bool add_fault(int from, int to, const char *traffic, size_t spared_bytes, int percent);
void clear_faults(void);
bool is_faulted(int from, int to, const uint8_t *packet, size_t length);
