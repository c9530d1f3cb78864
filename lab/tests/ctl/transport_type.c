/*
 * Preloaded, it makes every RDMA device claim the transport whose number is in TRANSPORT_TYPE.
 * Debian's kernels have no software iWARP, and there is no software EFA.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

struct ibv_device **ibv_get_device_list(int *count)
{
	struct ibv_device **(*next)(int *) = dlvsym(RTLD_NEXT, __func__, "IBVERBS_1.1");
	struct ibv_device **list = next(count);

	for (struct ibv_device **device = list; device != NULL && *device != NULL; device++)
		(*device)->transport_type = atoi(getenv("TRANSPORT_TYPE"));
	return list;
}
