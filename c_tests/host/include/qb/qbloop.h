/* SPDX-License-Identifier: BSD-3-Clause */

/* The loop of a 2.x host. The glue tells such a host by this guard. */
#ifndef QB_LOOP_H_DEFINED
#define QB_LOOP_H_DEFINED

#include <stdint.h>

typedef struct stand_in_loop qb_loop_t;
typedef uint64_t qb_loop_timer_handle;

enum qb_loop_priority { QB_LOOP_MED = 1 };

int32_t qb_loop_poll_add(qb_loop_t *loop, enum qb_loop_priority priority, int32_t fd,
			 int32_t events, void *data,
			 int32_t (*ready)(int32_t fd, int32_t revents, void *data));
int32_t qb_loop_poll_del(qb_loop_t *loop, int32_t fd);
int32_t qb_loop_timer_add(qb_loop_t *loop, enum qb_loop_priority priority, uint64_t ns,
			  void *data, void (*fire)(void *data), qb_loop_timer_handle *handle);
int32_t qb_loop_timer_del(qb_loop_t *loop, qb_loop_timer_handle handle);

#endif
