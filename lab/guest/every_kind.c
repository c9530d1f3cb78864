/*
 * Multicasts frames with each first byte that our own kinds of frame can have, in several lengths.
 * That byte and the length are all that corosync's own transport looks at.
 *
 *   every_kind LOCAL GROUP
 */
#include <arpa/inet.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <string.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

/* Up to the longest that a node sends with the default netmtu. */
static const size_t lengths[] = { 4, 16, 100, 1024, 1700 };
static char frame[1700];

int main(int argc, char **argv)
{
	struct sockaddr_in local = { .sin_family = AF_INET }, group = local;
	struct ibv_qp_init_attr qp = { .qp_type = IBV_QPT_UD, .cap = { 1, 1, 1, 1, 0 } };
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	struct ibv_wc wc;

	if (argc != 3 || !inet_aton(argv[1], &local.sin_addr) || !inet_aton(argv[2], &group.sin_addr))
		errx(2, "usage: every_kind LOCAL GROUP");
	MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP) == 0);
	MUST(rdma_bind_addr(id, (struct sockaddr *)&local) == 0);
	MUST(rdma_create_qp(id, NULL, &qp) == 0);
	MUST(rdma_join_multicast(id, (struct sockaddr *)&group, NULL) == 0);
	MUST(ah = ibv_create_ah(id->pd, &id->event->param.ud.ah_attr));
	MUST(mr = rdma_reg_msgs(id, frame, sizeof(frame)));

	for (int first = 0x40; first <= 0x6F; first++) {
		for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
			memset(frame, i % 2 ? 0xFF : 0, sizeof(frame));
			frame[0] = first;
			MUST(rdma_post_ud_send(id, NULL, frame, lengths[i], mr, IBV_SEND_SIGNALED, ah,
					       id->event->param.ud.qp_num) == 0);
			MUST(rdma_get_send_comp(id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
		}
		/* The receivers have only 100 buffers. */
		usleep(20000);
	}
	return 0;
}
