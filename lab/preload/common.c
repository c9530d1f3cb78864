#include "common.h"

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>
#include <time.h>

void *find_real(const char *name)
{
	/* With RTLD_NEXT, some versions of glibc return a symbol's oldest version. */
	void *rdma_core = dlopen("librdmacm.so.1", RTLD_LAZY);
	void *function = rdma_core ? dlsym(rdma_core, name) : NULL;

	if (!function)
		give_up(name);
	return function;
}

void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		give_up("calloc");
	return memory;
}

uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void give_up(const char *what)
{
	warn("preload: %s", what);
	abort();
}
