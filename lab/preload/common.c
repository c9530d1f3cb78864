#include "common.h"

#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

void *find_real(const char *name)
{
	/* With RTLD_NEXT, some versions of glibc return a symbol's oldest version. */
	void *rdma_core = dlopen("librdmacm.so.1", RTLD_LAZY);
	void *function = rdma_core ? dlsym(rdma_core, name) : NULL;

	if (!function)
		give_up(name);
	return function;
}

void give_up(const char *what)
{
	warn("preload: %s", what);
	abort();
}
