/* SPDX-License-Identifier: BSD-3-Clause */

/* The stand-in's poll loop. It runs on the main thread, and aborts if it is misused. */
#pragma once

#include <stdbool.h>

#include "totemiba.h"

stand_in_loop_t loop_handle(void);
bool loop_is_this_thread(void);

/* Waits up to `limit_ms` for a descriptor or a timer, and runs what is ready. */
void loop_turn(int limit_ms);

int loop_timer_count(void);
int loop_watch_count(void);

/* Requests to watch a descriptor fail while this is set. */
void loop_refuse_watches(bool refuse);
