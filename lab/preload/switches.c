/*
 * On Soft-RoCE a leave ends the IP membership, and with it reception. To outlast one, a socket
 * holds that membership until the next join; the leave itself is real, so nothing piles up.
 *
 * While a group is not carried, its queue pairs are detached behind their owner's back, and its
 * sends get a wrong Q_Key: they complete as usual, and every receiver drops them.
 */
#include "switches.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

struct group {
	struct in_addr address, local;
	int membership_socket;
	bool carried;
	LIST_ENTRY(group) link;
};

struct attachment {
	struct group *group;
	struct ibv_qp *qp;
	union ibv_gid gid;
	uint16_t lid;
	LIST_ENTRY(attachment) link;
};

struct group_ah {
	struct group *group;
	struct ibv_ah *ah;
	LIST_ENTRY(group_ah) link;
};

static LIST_HEAD(, group) groups;
static LIST_HEAD(, attachment) attachments;
static LIST_HEAD(, group_ah) group_ahs;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static _Atomic int groups_not_carried;
static _Atomic long sends_dropped;
static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static struct group *find_group(struct in_addr address)
{
	struct group *group;

	LIST_FOREACH(group, &groups, link)
		if (group->address.s_addr == address.s_addr)
			break;
	return group;
}

/* A RoCEv2 group's GID ends in its IPv4 address. */
static struct group *find_group_by_gid(const union ibv_gid *gid)
{
	struct in_addr address;

	memcpy(&address, gid->raw + sizeof(gid->raw) - sizeof(address), sizeof(address));
	return find_group(address);
}

static void set_carried(struct group *group, bool carried)
{
	struct attachment *attachment;

	if (group->carried == carried)
		return;
	group->carried = carried;
	groups_not_carried += carried ? -1 : 1;
	LIST_FOREACH(attachment, &attachments, link) {
		__auto_type change = carried ? REAL(ibv_attach_mcast) : REAL(ibv_detach_mcast);

		if (attachment->group == group &&
		    change(attachment->qp, &attachment->gid, attachment->lid) != 0)
			give_up("cannot change an attachment");
	}
}

static void set_all_carried(bool carried)
{
	struct group *group;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(group, &groups, link)
		set_carried(group, carried);
	pthread_mutex_unlock(&lock);
}

void switches_stop_forwarding(void)
{
	set_all_carried(false);
}

void switches_resume_forwarding(void)
{
	set_all_carried(true);
}

void switches_expect_join(struct in_addr address, struct in_addr local)
{
	pthread_mutex_lock(&lock);
	struct group *group = find_group(address);
	if (!group) {
		group = allocate(sizeof(*group));
		*group = (struct group){ .address = address, .membership_socket = -1, .carried = true };
		LIST_INSERT_HEAD(&groups, group, link);
	}
	group->local = local;
	pthread_mutex_unlock(&lock);
}

void switches_joined(struct in_addr address)
{
	pthread_mutex_lock(&lock);
	struct group *group = find_group(address);
	if (group->membership_socket >= 0)
		close(group->membership_socket);
	group->membership_socket = -1;
	set_carried(group, true);
	pthread_mutex_unlock(&lock);
}

void switches_outlast_leave(struct in_addr address)
{
	pthread_mutex_lock(&lock);
	struct group *group = find_group(address);
	if (group && group->membership_socket < 0) {
		struct ip_mreq request = { .imr_multiaddr = address, .imr_interface = group->local };
		int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

		if (setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof(request)) != 0)
			give_up("cannot hold an IP membership");
		group->membership_socket = fd;
	}
	pthread_mutex_unlock(&lock);
}

int switches_attach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	pthread_mutex_lock(&lock);
	struct group *group = find_group_by_gid(gid);
	int error = group && !group->carried ? 0 : REAL(ibv_attach_mcast)(qp, gid, lid);
	if (!error && group) {
		struct attachment *attachment = allocate(sizeof(*attachment));

		*attachment = (struct attachment){ .group = group, .qp = qp, .gid = *gid, .lid = lid };
		LIST_INSERT_HEAD(&attachments, attachment, link);
	}
	pthread_mutex_unlock(&lock);
	return error;
}

int switches_detach(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	struct attachment *attachment;

	pthread_mutex_lock(&lock);
	struct group *group = find_group_by_gid(gid);
	LIST_FOREACH(attachment, &attachments, link) {
		if (attachment->qp == qp && attachment->group == group) {
			LIST_REMOVE(attachment, link);
			break;
		}
	}
	int error = attachment && !group->carried ? 0 : REAL(ibv_detach_mcast)(qp, gid, lid);
	free(attachment);
	pthread_mutex_unlock(&lock);
	return error;
}

void switches_note_ah(struct ibv_ah *ah, const union ibv_gid *gid)
{
	pthread_mutex_lock(&lock);
	struct group *group = find_group_by_gid(gid);
	if (group) {
		struct group_ah *noted = allocate(sizeof(*noted));

		*noted = (struct group_ah){ .group = group, .ah = ah };
		LIST_INSERT_HEAD(&group_ahs, noted, link);
	}
	pthread_mutex_unlock(&lock);
}

static struct group_ah *find_ah(const struct ibv_ah *ah)
{
	struct group_ah *noted;

	LIST_FOREACH(noted, &group_ahs, link)
		if (noted->ah == ah)
			break;
	return noted;
}

void switches_forget_ah(struct ibv_ah *ah)
{
	pthread_mutex_lock(&lock);
	struct group_ah *noted = find_ah(ah);
	if (noted)
		LIST_REMOVE(noted, link);
	free(noted);
	pthread_mutex_unlock(&lock);
}

/* Spoils or restores the Q_Key of each send that is not carried, and returns their number. */
static long toggle_qkeys(struct ibv_send_wr *send)
{
	long toggled = 0;

	for (; send; send = send->next) {
		const struct group_ah *noted = find_ah(send->wr.ud.ah);

		if (noted && !noted->group->carried) {
			send->wr.ud.remote_qkey ^= 1;
			toggled++;
		}
	}
	return toggled;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	if (groups_not_carried == 0)
		return real_post_send(qp, chain, refused);

	pthread_mutex_lock(&lock);
	sends_dropped += toggle_qkeys(chain);
	int error = real_post_send(qp, chain, refused);
	toggle_qkeys(chain);
	pthread_mutex_unlock(&lock);
	return error;
}

/* ibv_post_send is inline, so only the context's table can be changed. */
void switches_watch_sends(struct ibv_context *context)
{
	pthread_mutex_lock(&lock);
	if (context->ops.post_send != post_send) {
		if (real_post_send && real_post_send != context->ops.post_send)
			give_up("all devices must have the same driver");
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
	}
	pthread_mutex_unlock(&lock);
}

void switches_report(FILE *out)
{
	fprintf(out, "\"sends_dropped\":%ld", sends_dropped);
}
