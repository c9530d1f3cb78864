/* Whether the switches carry this node's multicast, which is not the same as being a member. */
#pragma once

#include <stdio.h>

#include "common.h"

/* A join is about to be made from `local`. */
void switches_expect_join(struct in_addr group, struct in_addr local);

/* It has succeeded: the group is carried again. */
void switches_joined(struct in_addr group);

/* The subnet manager has forgotten the group, so a leave does not reach the switches. */
void switches_outlast_leave(struct in_addr group);

/* Nothing passes either way for any group, until it is joined again or forwarding is resumed. */
void switches_stop_forwarding(void);
void switches_resume_forwarding(void);

/* ibv_attach_mcast and ibv_detach_mcast. */
int switches_attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);
int switches_detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid);

/* What is needed to tell which group a send is for. */
void switches_watch_sends(struct ibv_context *context);
void switches_note_ah(struct ibv_ah *ah, const union ibv_gid *gid);
void switches_forget_ah(struct ibv_ah *ah);

void switches_report(FILE *out);
