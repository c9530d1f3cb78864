/* SPDX-License-Identifier: BSD-3-Clause */

#pragma once

#include <stdio.h>
#include <stdlib.h>

/* Aborts, since the caller may be Rust or another thread, and neither can be unwound. */
#define RULE(condition, rule) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: broken rule: %s\n", __FILE__, __LINE__, rule); \
			abort(); \
		} \
	} while (0)
