/*
 * A library for tests only. Preloaded beneath a program that uses librdmacm, it plays an adapter
 * whose calls fail or block. lab/src/preload commands it.
 */
#pragma once

#include <rdma/rdma_cma.h>

/* Marks a function that takes the place of rdma-core's. All else is hidden. */
#define INTERPOSED __attribute__((visibility("default")))

/* rdma-core's own function of that name. */
#define REAL(name) \
	({ \
		static void *_Atomic found; \
		if (!found) \
			found = find_real(#name); \
		(__typeof__(&name))found; \
	})

void *find_real(const char *name);

/* A fault that cannot be staged must fail the test, not let it pass. */
_Noreturn void give_up(const char *what);
