// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * The subnet management agent. Each attribute's function turns the request's data into the
 * answer's, and returns the answer's status.
 */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "switch.h"

#define TRAP_INTERVAL_MS 1000
#define PORT_STATE_CHANGE 4

/* Offsets in a subnet management packet. */
enum { SMP_CLASS = 1, SMP_METHOD = 3, SMP_STATUS = 4, SMP_HOP = 6, SMP_HOPS = 7, SMP_TID = 8, SMP_ATTRIBUTE = 16,
       SMP_MODIFIER = 20, SMP_DATA = 64, SMP_OUT_PATH = 128, SMP_BACK_PATH = 192 };

enum { LID_ROUTED = 0x01, DIRECTED = 0x81, RETURNING = 0x80 };
enum { GET = 1, SET = 2, TRAP = 5, TRAP_REPRESS = 7, GET_RESPONSE = 0x81 };
enum { BAD_ATTRIBUTE = 0x0c, BAD_VALUE = 0x1c };
enum { NOTICE = 0x02, NODE_DESCRIPTION = 0x10, NODE_INFO, SWITCH_INFO, GUID_INFO = 0x14, PORT_INFO, PKEY_TABLE,
       SL_TO_VL, VL_ARBITRATION, LINEAR_TABLE, MULTICAST_TABLE = 0x1b };

int switch_number;
static uint8_t pkeys[BLOCK_BYTES];
static bool state_changed, trap_pending;
static long trap_due_ms, trap_id;

static unsigned own_lid(void) { return get16(ports[0].info + PI_LID); }

static void put_guid(uint8_t *p) { memcpy(p, (uint8_t[]){ 0x52, 0x54, 0, 0xff, 0, 0, 0, switch_number }, 8); }

static long now_ms(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

void reboot(void)
{
	reset_links();
	memset(switch_info, 0, sizeof switch_info);
	memset(linear, 0xff, sizeof linear);
	memset(multicast, 0, sizeof multicast);
	memset(pkeys, 0, sizeof pkeys);
	put16(pkeys, 0xffff);
}

void note_link_change(void)
{
	state_changed = trap_pending = true;
	trap_due_ms = 0;
}

static int table(uint8_t *base, size_t bytes, unsigned block, bool set, uint8_t *data)
{
	if (block >= bytes / BLOCK_BYTES)
		return BAD_VALUE;
	if (set)
		memcpy(base + block * BLOCK_BYTES, data, BLOCK_BYTES);
	memcpy(data, base + block * BLOCK_BYTES, BLOCK_BYTES);
	return 0;
}

static int set_port_state(int port, const uint8_t *data)
{
	uint8_t state = data[PI_STATE] & 15, phys = data[PI_PHYS] >> 4, mtu = data[PI_MTU] >> 4;

	if (mtu < 1 || mtu > mtu_cap)
		return BAD_VALUE;
	ports[port].mtu = mtu;
	if (state == STATE_DOWN || phys == PHYS_POLLING || phys == PHYS_DISABLED)
		set_link(port, phys == PHYS_DISABLED ? PHYS_DISABLED : PHYS_POLLING);
	else if (state >= STATE_ARMED && state <= STATE_ACTIVE && state == ports[port].state + 1)
		ports[port].state = state;
	else if (state)
		return BAD_VALUE;
	return 0;
}

static int port_info(int from, int port, bool set, uint8_t *data)
{
	int status;

	if (port > port_count)
		return BAD_VALUE;
	status = set && port ? set_port_state(port, data) : 0;
	table(ports[port].info, BLOCK_BYTES, 0, set, data);
	/* Port 0's capabilities: traps, an SL map and a system GUID. */
	memcpy(data + 20, (uint8_t[]){ 0, 0, port ? 0 : 0x08, port ? 0 : 0x48 }, 4);
	data[28] = from;
	data[29] = data[30] = data[31] = WIDTH_4X;
	data[PI_STATE] = 7 << 4 | ports[port].state;
	data[PI_PHYS] = ports[port].phys << 4 | PHYS_POLLING;
	data[35] = ports[port].speed << 4 | 7;
	data[PI_MTU] = ports[port].mtu << 4 | (data[PI_MTU] & 15);
	data[37] = data[43] = 1 << 4; /* one data lane, offered and in use */
	data[41] = mtu_cap;
	data[50] = !port; /* GUIDs */
	data[51] &= 31;   /* the subnet timeout */
	return status;
}

static int get_or_set_switch_info(bool set, uint8_t *data)
{
	if (set && data[SI_CHANGE] & PORT_STATE_CHANGE)
		state_changed = false;
	table(switch_info, BLOCK_BYTES, 0, set, data);
	put16(data, LIDS);
	put16(data + 4, MLIDS);
	data[SI_CHANGE] = (data[SI_CHANGE] & 0xf8) | (state_changed ? PORT_STATE_CHANGE : 0);
	return 0;
}

static int answer(int from, uint8_t *smp)
{
	unsigned high = get16(smp + SMP_MODIFIER), low = get16(smp + SMP_MODIFIER + 2);
	bool set = smp[SMP_METHOD] == SET;
	uint8_t *data = smp + SMP_DATA;

	if (!set)
		memset(data, 0, BLOCK_BYTES);
	switch (get16(smp + SMP_ATTRIBUTE)) {
	case NODE_DESCRIPTION:
		snprintf((char *)data, BLOCK_BYTES, "softib switch %d", switch_number);
		return 0;
	case NODE_INFO:
		/* The two versions, the type of a switch, and its ports. */
		memcpy(data, (uint8_t[]){ 1, 1, 2, port_count }, 4);
		for (int i = 0; i < 3; i++)
			put_guid(data + 4 + 8 * i);
		put16(data + 28, BLOCK_BYTES / 2); /* P_Keys */
		data[36] = from;
		return 0;
	case GUID_INFO:
		put_guid(data);
		return 0;
	case SWITCH_INFO:
		return get_or_set_switch_info(set, data);
	case PORT_INFO:
		return port_info(from, low, set, data);
	case PKEY_TABLE:
		return high ? BAD_VALUE : table(pkeys, sizeof pkeys, low, set, data);
	case LINEAR_TABLE:
		return table(linear, sizeof linear, low, set, data);
	case MULTICAST_TABLE:
		return high >> 12 ? BAD_VALUE : table(multicast, sizeof multicast, low & 0x1ff, set, data);
	case SL_TO_VL:
	case VL_ARBITRATION:
		return 0;
	default:
		return BAD_ATTRIBUTE;
	}
}

static bool respond(int from, uint8_t *smp)
{
	if (smp[SMP_METHOD] == TRAP_REPRESS && get16(smp + SMP_TID + 6) == (trap_id & 0xffff) && trap_due_ms)
		trap_pending = false;
	if (smp[SMP_METHOD] != GET && smp[SMP_METHOD] != SET)
		return false;
	put16(smp + SMP_STATUS, answer(from, smp) | (smp[SMP_CLASS] == DIRECTED ? RETURNING << 8 : 0));
	smp[SMP_METHOD] = GET_RESPONSE;
	return true;
}

/* Only routes that are directed from end to end. */
static void on_directed(int from, uint8_t *packet)
{
	uint8_t *smp = packet + SMP_OFFSET, hop = smp[SMP_HOP], hops = smp[SMP_HOPS];

	if (hop < 1 || hop > hops || hops >= BLOCK_BYTES)
		return;
	if (smp[SMP_STATUS] & RETURNING) {
		emit(smp[SMP_BACK_PATH + --smp[SMP_HOP]], packet, SMP_PACKET_BYTES);
		return;
	}
	smp[SMP_BACK_PATH + hop] = from;
	if (hop < hops)
		emit(smp[SMP_OUT_PATH + ++smp[SMP_HOP]], packet, SMP_PACKET_BYTES);
	else if (respond(from, smp))
		emit(from, packet, SMP_PACKET_BYTES);
}

static void send_smp(uint8_t *packet, unsigned dlid)
{
	memcpy(packet, (uint8_t[]){ VL_MANAGEMENT << 4, LNH_LOCAL }, 2);
	put16(packet + 2, dlid);
	put16(packet + 4, SMP_PACKET_BYTES / 4);
	put16(packet + 6, own_lid());
	memcpy(packet + LRH_BYTES, (uint8_t[]){ OPCODE_UD_SEND, 0, 0xff, 0xff }, 4);
	forward(0, packet, SMP_PACKET_BYTES);
}

/* Trap 128, a link has come or gone. It is repeated until the subnet manager represses it. */
static void send_trap(void)
{
	uint8_t packet[SMP_PACKET_BYTES] = { 0 }, *smp = packet + SMP_OFFSET;

	trap_id += !trap_due_ms;
	trap_due_ms = now_ms() + TRAP_INTERVAL_MS;
	memcpy(smp, (uint8_t[]){ 1, LID_ROUTED, 1, TRAP }, 4);
	put16(smp + SMP_TID + 6, trap_id);
	put16(smp + SMP_ATTRIBUTE, NOTICE);
	/* The notice is generic and urgent, and comes from a switch. */
	memcpy(smp + SMP_DATA, (uint8_t[]){ 0x81, 0, 0, 2, 0, 128 }, 6);
	put16(smp + SMP_DATA + 6, own_lid());
	put16(smp + SMP_DATA + 10, own_lid());
	if (own_lid())
		send_smp(packet, get16(ports[0].info + PI_SM_LID));
}

/* Sends the trap if it is due. Returns whether one still waits to be repressed. */
bool repeat_trap(void)
{
	if (trap_pending && now_ms() >= trap_due_ms)
		send_trap();
	return trap_pending;
}

void on_packet(int from, uint8_t *packet, size_t length)
{
	bool smp = is_management(packet) && length == SMP_PACKET_BYTES;
	unsigned dlid = get16(packet + 2);

	if (ports[from].state < (smp ? STATE_INIT : STATE_ARMED))
		count.not_active++;
	else if (smp && dlid == PERMISSIVE_LID && packet[SMP_OFFSET + SMP_CLASS] == DIRECTED)
		on_directed(from, packet);
	else if (dlid != own_lid())
		forward(from, packet, length);
	else if (smp && respond(from, packet + SMP_OFFSET))
		send_smp(packet, get16(packet + 6));
}
