/*
 * A library for tests only. Preloaded beneath a program that uses librdmacm, it plays a subnet
 * manager and a failing adapter, neither of which Soft-RoCE has. lab/src/preload commands it.
 */
#pragma once

#include <stdint.h>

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

/* Zeroed memory. */
void *allocate(size_t size);

/* CLOCK_MONOTONIC. */
uint64_t now_us(void);

/* A fault that cannot be staged must fail the test, not let it pass. */
_Noreturn void give_up(const char *what);
