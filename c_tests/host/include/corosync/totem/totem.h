/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the glue needs of a host's structures. The layouts differ from
 * corosync's and between the ABIs, so code that assumed one would fail.
 * config.h, which is written for each stand-in, chooses among them.
 */
#pragma once

#include <config.h>

#include <stdint.h>

#define FRAME_SIZE_MAX 10000
#ifdef STAND_IN_SMALL_FOOTPRINT
#define PROCESSOR_COUNT_MAX 16
#else
#define PROCESSOR_COUNT_MAX 384
#endif
#define STAND_IN_PADDING (8 * STAND_IN_MAJOR + 24 * STAND_IN_STATS)

struct totem_ip_address {
	uint32_t nodeid;
#ifdef STAND_IN_WIDE_FAMILY
	uint32_t family;
#else
	uint16_t family;
#endif
	uint8_t addr[16];
} __attribute__((packed));

struct totem_interface {
	uint16_t ip_port;
	struct totem_ip_address mcast_addr;
	char padding[STAND_IN_PADDING];
	struct totem_ip_address member_list[PROCESSOR_COUNT_MAX];
	int member_count;
	struct totem_ip_address boundto;
	struct totem_ip_address bindnet;
};

struct totem_logging_configuration {
	int log_subsys_id;
#if STAND_IN_MAJOR == 1
	void (*log_printf)(unsigned int record, const char *function, const char *file, int line,
			   const char *format, ...) __attribute__((format(printf, 5, 6)));
#else
	void (*log_printf)(int level, int subsystem, const char *function, const char *file,
			   int line, const char *format, ...) __attribute__((format(printf, 6, 7)));
#endif
};

struct totem_config {
	char padding[STAND_IN_PADDING];
	unsigned int max_messages;
	unsigned int net_mtu;
#if STAND_IN_MAJOR == 1
	unsigned int secauth;
#else
	const char *crypto_hash_type;
	const char *crypto_cipher_type;
#endif
	unsigned int window_size;
	unsigned int private_key_len;
	unsigned char private_key[128];
	struct totem_logging_configuration totem_logging_configuration;
	unsigned int token_timeout;
	unsigned int clear_node_high_bit;
	unsigned int node_id;
	unsigned int interface_count;
	struct totem_interface *interfaces;
};

#if STAND_IN_STATS
#define MAX_NO_CONT_SENDMSG_FAILURES 30

typedef struct {
	char padding[STAND_IN_PADDING];
	uint32_t continuous_sendmsg_failures;
} totemsrp_stats_t;
#endif

int totemip_iface_check(struct totem_ip_address *bindnet, struct totem_ip_address *boundto,
			int *interface_up, int *interface_num, int mask_high_bit);
