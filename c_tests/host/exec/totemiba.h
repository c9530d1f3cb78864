/* SPDX-License-Identifier: BSD-3-Clause */

/* The transport table as a host of each ABI declares it. */
#pragma once

#include <corosync/totem/totem.h>

#if STAND_IN_MAJOR == 1
#include <corosync/hdb.h>
typedef hdb_handle_t stand_in_loop_t;
#else
#include <qb/qbloop.h>
typedef qb_loop_t *stand_in_loop_t;
#endif

int totemiba_initialize(stand_in_loop_t loop, void **ring, struct totem_config *config,
#if STAND_IN_STATS
			totemsrp_stats_t *stats,
#elif defined(STAND_IN_UNANNOUNCED_ARGUMENT)
			void *unannounced,
#endif
			int ring_number, void *context,
			void (*deliver)(void *context, const void *message, unsigned int length),
			void (*iface_change)(void *context, const struct totem_ip_address *address),
			void (*target_set_completed)(void *context));

#if STAND_IN_MAJOR == 1
int totemiba_crypto_set(void *ring, unsigned int type);
#else
int totemiba_crypto_set(void *ring, const char *cipher, const char *hash);
void *totemiba_buffer_alloc(void);
void totemiba_buffer_release(void *buffer);
#endif

#ifdef STAND_IN_WIDE_LENGTH
int totemiba_token_send(void *ring, const void *message, unsigned long length);
#else
int totemiba_token_send(void *ring, const void *message, unsigned int length);
#endif
int totemiba_mcast_flush_send(void *ring, const void *message, unsigned int length);
int totemiba_mcast_noflush_send(void *ring, const void *message, unsigned int length);
int totemiba_send_flush(void *ring);
int totemiba_recv_flush(void *ring);
int totemiba_recv_mcast_empty(void *ring);
int totemiba_token_target_set(void *ring, const struct totem_ip_address *target);
int totemiba_processor_count_set(void *ring, int count);
int totemiba_iface_check(void *ring);
int totemiba_iface_get(void *ring, struct totem_ip_address *address);
const char *totemiba_iface_print(void *ring);
void totemiba_net_mtu_adjust(void *ring, struct totem_config *config);
int totemiba_finalize(void *ring);
