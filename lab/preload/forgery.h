/* Multicast errors that the kernel never sent. */
#pragma once

#include <stdbool.h>

#include "common.h"

/* Queues a multicast error for `id`. `join_context` is what its join was given. */
void forgery_raise(struct rdma_cm_id *id, void *join_context, int status);

/* Withdraws the unfetched errors of `id`, as the kernel does on a leave or a destroy. */
void forgery_withdraw(struct rdma_cm_id *id);

/* rdma_get_cm_event and rdma_ack_cm_event, for real and forged events alike. */
int forgery_get_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
int forgery_ack_event(struct rdma_cm_event *event);
