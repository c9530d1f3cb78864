/* SPDX-License-Identifier: BSD-3-Clause */

/* The stand-in's log. It is shared with child processes, so it outlives one that exits. */
#pragma once

#include <syslog.h>

#include "totemiba.h"

/* Call this first. */
void log_clear(void);
struct totem_logging_configuration log_configuration(void);
void log_record(int level, const char *text);

/* How many lines of that level contain `part`. */
int log_count(int level, const char *part);
void log_dump(void);
