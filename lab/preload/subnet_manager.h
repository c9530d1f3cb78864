/* The subnet manager: knows the memberships, voids them and refuses joins. */
#pragma once

#include <stdio.h>

#include "common.h"

#define UNTIL_TOLD UINT64_MAX

enum refusal {
	/* EADDRNOTAVAIL, as while IPoIB lacks its broadcast record. */
	REFUSE_AT_ONCE,
	/* A multicast error with -ETIMEDOUT, as from a silent subnet administrator. */
	REFUSE_BY_EVENT,
};

/* Raises a multicast error with -ENETRESET on every working membership. */
void subnet_manager_void_memberships(void);

void subnet_manager_refuse_joins(enum refusal how, uint64_t duration_us);
void subnet_manager_accept_joins(void);

/* rdma_join_multicast and rdma_leave_multicast. */
int subnet_manager_join(struct rdma_cm_id *id, struct sockaddr *group, void *context);
int subnet_manager_leave(struct rdma_cm_id *id, struct sockaddr *group);

/* The id is about to be destroyed. */
void subnet_manager_forget(struct rdma_cm_id *id);

void subnet_manager_report(FILE *out);
