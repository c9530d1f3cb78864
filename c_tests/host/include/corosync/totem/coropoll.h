/* SPDX-License-Identifier: BSD-3-Clause */

/* The loop of a 1.4 host. */
#pragma once

#include <corosync/hdb.h>

typedef void *poll_timer_handle;

int poll_dispatch_add(hdb_handle_t loop, int fd, int events, void *data,
		      int (*ready)(hdb_handle_t loop, int fd, int revents, void *data));
int poll_dispatch_delete(hdb_handle_t loop, int fd);
int poll_timer_add(hdb_handle_t loop, int ms, void *data, void (*fire)(void *data),
		   poll_timer_handle *handle);
int poll_timer_delete(hdb_handle_t loop, poll_timer_handle handle);
