/* The functions that take the place of rdma-core's. librdmacm's own verbs calls come here too. */
#include <errno.h>

#include "adapter.h"
#include "common.h"
#include "control.h"

#undef ibv_reg_mr

/* No transport uses this port space, but librdmacm does as it starts. */
#define PROBE_SPACE RDMA_PS_IB

static void *count_created(enum call call, void *object)
{
	if (object)
		adapter_count_live(call, 1);
	return object;
}

static int count_destroyed(enum call call, int error)
{
	if (!error)
		adapter_count_live(call, -1);
	return error;
}

#define CREATE(call, creation) (adapter_admit(call) ? count_created(call, creation) : NULL)

INTERPOSED struct ibv_context **rdma_get_devices(int *count)
{
	control_start();
	return REAL(rdma_get_devices)(count);
}

INTERPOSED struct rdma_event_channel *rdma_create_event_channel(void)
{
	control_start();
	return CREATE(CALL_CHANNEL, REAL(rdma_create_event_channel)());
}

INTERPOSED void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	REAL(rdma_destroy_event_channel)(channel);
	adapter_count_live(CALL_CHANNEL, -1);
}

INTERPOSED int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id,
			      void *context, enum rdma_port_space space)
{
	/* A failure of librdmacm's own probe of the kernel would change its behaviour for good. */
	if (space == PROBE_SPACE)
		return REAL(rdma_create_id)(channel, id, context, space);
	if (!adapter_admit(CALL_ID) || REAL(rdma_create_id)(channel, id, context, space) != 0)
		return -1;
	adapter_count_live(CALL_ID, 1);
	return 0;
}

INTERPOSED int rdma_destroy_id(struct rdma_cm_id *id)
{
	if (id->ps != PROBE_SPACE)
		adapter_count_live(CALL_ID, -1);
	return REAL(rdma_destroy_id)(id);
}

INTERPOSED int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	if (REAL(rdma_get_cm_event)(channel, event) != 0)
		return -1;
	if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		adapter_count_live(CALL_ID, 1);
	return 0;
}

INTERPOSED int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return adapter_admit(CALL_RESOLVE_ROUTE) ? REAL(rdma_resolve_route)(id, timeout_ms) : -1;
}

INTERPOSED struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return CREATE(CALL_PD, REAL(ibv_alloc_pd)(context));
}

INTERPOSED int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return count_destroyed(CALL_PD, REAL(ibv_dealloc_pd)(pd));
}

INTERPOSED struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return CREATE(CALL_COMP_CHANNEL, REAL(ibv_create_comp_channel)(context));
}

INTERPOSED int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	return count_destroyed(CALL_COMP_CHANNEL, REAL(ibv_destroy_comp_channel)(channel));
}

INTERPOSED struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
					struct ibv_comp_channel *channel, int vector)
{
	return CREATE(CALL_CQ, REAL(ibv_create_cq)(context, entries, cq_context, channel, vector));
}

INTERPOSED int ibv_destroy_cq(struct ibv_cq *cq)
{
	return count_destroyed(CALL_CQ, REAL(ibv_destroy_cq)(cq));
}

INTERPOSED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *start, size_t length, int access)
{
	return CREATE(CALL_MR, REAL(ibv_reg_mr)(pd, start, length, access));
}

INTERPOSED int ibv_dereg_mr(struct ibv_mr *mr)
{
	return count_destroyed(CALL_MR, REAL(ibv_dereg_mr)(mr));
}

INTERPOSED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	return CREATE(CALL_QP, REAL(ibv_create_qp)(pd, attributes));
}

INTERPOSED int ibv_destroy_qp(struct ibv_qp *qp)
{
	return count_destroyed(CALL_QP, REAL(ibv_destroy_qp)(qp));
}

INTERPOSED struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes)
{
	return CREATE(CALL_AH, REAL(ibv_create_ah)(pd, attributes));
}

INTERPOSED int ibv_destroy_ah(struct ibv_ah *ah)
{
	return count_destroyed(CALL_AH, REAL(ibv_destroy_ah)(ah));
}

INTERPOSED int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = adapter_admit(CALL_ATTACH) ? REAL(ibv_attach_mcast)(qp, gid, lid) : ENOMEM;

	if (!error)
		adapter_count_live(CALL_ATTACH, 1);
	return error;
}

INTERPOSED int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return count_destroyed(CALL_ATTACH, REAL(ibv_detach_mcast)(qp, gid, lid));
}
