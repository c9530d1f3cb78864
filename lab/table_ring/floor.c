/*
 * The floor: the least that verbs allow, with no checks and no recovery. One queue pair, one
 * chained post for each visit, few signalled sends, an inline token, and a completion queue that
 * is armed only when there is nothing left to do.
 *
 * As corosync 3 it wakes only for a burst's last frame and for the token, as our transport does.
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "ring.h"

enum { GRH_BYTES = 40, SLOT_BYTES = 4096 + GRH_BYTES, SLOTS = 256, SIGNAL_EVERY = 64, INLINE = 70 };
#define SEND_ID UINT64_MAX

struct destination {
	struct ibv_ah *ah;
	uint32_t qpn;
};

static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct destination group, peer;
static struct ibv_send_wr chain[SLOTS];
static struct ibv_sge segments[SLOTS];
static unsigned int staged, sent;
/* Send slots are reused in turn: the token's return proves that older sends have left. */
static struct {
	char receive[SLOTS][SLOT_BYTES], send[SLOTS][FRAME_BYTES];
} slab;

static struct ibv_send_wr *stage(struct destination to, const void *message, unsigned int length)
{
	char *slot = memcpy(slab.send[++sent % SLOTS], message, length);

	segments[staged] = (struct ibv_sge){ (uintptr_t)slot, length, mr->lkey };
	chain[staged] = (struct ibv_send_wr){
		.wr_id = SEND_ID,
		.next = &chain[staged + 1],
		.sg_list = &segments[staged],
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.send_flags = sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED,
		.wr.ud = { to.ah, to.qpn, RDMA_UDP_QKEY },
	};
	return &chain[staged++];
}

int totemiba_mcast_noflush_send(void *unused, const void *msg, unsigned int msg_len)
{
	(void)unused;
	stage(group, msg, msg_len);
	return 0;
}

int totemiba_token_send(void *unused, const void *msg, unsigned int msg_len)
{
	struct ibv_send_wr *last = stage(peer, msg, msg_len), *refused;

	(void)unused;
	last->next = NULL;
	last->send_flags |= IBV_SEND_INLINE | IBV_SEND_SOLICITED;
	if (last > chain)
		last[-1].send_flags |= IBV_SEND_SOLICITED;
	staged = 0;
	MUST(ibv_post_send(id->qp, chain, &refused) == 0);
	return 0;
}

/* One queue pair keeps the order, so neither flush has anything to do. */
int totemiba_recv_flush(void *unused)
{
	(void)unused;
	return 0;
}

int totemiba_send_flush(void *unused) __attribute__((alias("totemiba_recv_flush")));

void *totemiba_buffer_alloc(void)
{
	return NULL;
}

void totemiba_buffer_release(void *ptr)
{
	(void)ptr;
}

static void post_receive(uint64_t slot)
{
	struct ibv_sge segment = { (uintptr_t)slab.receive[slot], SLOT_BYTES, mr->lkey };
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &segment, .num_sge = 1 }, *refused;

	MUST(ibv_post_recv(id->qp, &request, &refused) == 0);
}

static void drain(void)
{
	struct ibv_wc batch[64];
	int count;

	while ((count = ibv_poll_cq(cq, 64, batch)) > 0) {
		for (struct ibv_wc *wc = batch; wc < batch + count; wc++) {
			MUST(wc->status == IBV_WC_SUCCESS);
			if (wc->wr_id == SEND_ID)
				continue;
			on_message(slab.receive[wc->wr_id] + GRH_BYTES, wc->byte_len - GRH_BYTES);
			post_receive(wc->wr_id);
		}
	}
}

static void arm(void)
{
	MUST(ibv_req_notify_cq(cq, options.dialect == 3) == 0);
}

static void on_notification(void)
{
	void *unused;

	MUST(ibv_get_cq_event(cq->channel, &cq, &unused) == 0);
	ibv_ack_cq_events(cq, 1);
	drain();
	arm();
	drain();
}

static struct rdma_cm_id *bound_id(void)
{
	struct sockaddr_in local = { .sin_family = AF_INET, .sin_addr = options.local };
	struct rdma_cm_id *made;

	/* With no event channel, calls wait for their event and leave it in the id. */
	MUST(rdma_create_id(NULL, &made, NULL, RDMA_PS_UDP) == 0);
	MUST(rdma_bind_addr(made, (struct sockaddr *)&local) == 0);
	return made;
}

static void open_transport(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = options.group };
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_UD, .cap = { SLOTS, SLOTS, 1, 1, INLINE } };
	struct ibv_comp_channel *channel;

	id = bound_id();
	MUST(channel = ibv_create_comp_channel(id->verbs));
	MUST(cq = qp.send_cq = qp.recv_cq = ibv_create_cq(id->verbs, 2 * SLOTS, NULL, channel, 0));
	MUST(rdma_create_qp(id, NULL, &qp) == 0);
	MUST(mr = ibv_reg_mr(id->pd, &slab, sizeof(slab), IBV_ACCESS_LOCAL_WRITE));
	for (int slot = 0; slot < SLOTS; slot++)
		post_receive(slot);
	arm();
	MUST(rdma_join_multicast(id, (struct sockaddr *)&address, NULL) == 0);
	MUST(group.ah = ibv_create_ah(id->pd, &id->event->param.ud.ah_attr));
	group.qpn = id->event->param.ud.qp_num;
	on_open(id->qp->qp_num);
}

void transport_connect(uint32_t peer_qpn)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = options.peer };
	struct ibv_ah_attr route = id->event->param.ud.ah_attr;
	struct rdma_cm_id *resolver = bound_id();

	MUST(rdma_resolve_addr(resolver, NULL, (struct sockaddr *)&address, 2000) == 0);
	MUST(rdma_resolve_route(resolver, 2000) == 0);
	route.dlid = ntohs(resolver->route.path_rec->dlid);
	route.grh.dgid = resolver->route.path_rec->dgid;
	MUST(peer.ah = ibv_create_ah(id->pd, &route));
	peer.qpn = peer_qpn;
	on_connected();
}

void transport_run(void)
{
	int epoll = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };

	open_transport();
	event.data.fd = STDIN_FILENO;
	MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
	event.data.fd = cq->channel->fd;
	MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event) == 0);
	while (epoll_wait(epoll, &event, 1, -1) == 1) {
		if (event.data.fd == STDIN_FILENO)
			on_command();
		else
			on_notification();
	}
	err(1, "epoll_wait");
}
