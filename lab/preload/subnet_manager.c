#include "subnet_manager.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "forgery.h"
#include "switches.h"

/* A join that the program has yet to leave. */
struct membership {
	struct rdma_cm_id *id;
	struct in_addr group;
	void *context;
	/* A refused join never reached the kernel. */
	enum { WORKING, VOIDED, REFUSED } state;
	LIST_ENTRY(membership) link;
};

static LIST_HEAD(, membership) memberships;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static enum refusal refusal;
static uint64_t refusing_until_us, last_join_us;
static long errors_raised, joins_refused, joins_accepted;

/* Soft-RoCE has only IPv4 groups. */
static struct in_addr ipv4(const struct sockaddr *address)
{
	return ((const struct sockaddr_in *)address)->sin_addr;
}

static bool is_refusing(void)
{
	return now_us() < refusing_until_us;
}

void subnet_manager_void_memberships(void)
{
	struct membership *membership;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(membership, &memberships, link) {
		if (membership->state != WORKING)
			continue;
		membership->state = VOIDED;
		switches_outlast_leave(membership->group);
		forgery_raise(membership->id, membership->context, -ENETRESET);
		errors_raised++;
	}
	pthread_mutex_unlock(&lock);
}

void subnet_manager_refuse_joins(enum refusal how, uint64_t duration_us)
{
	pthread_mutex_lock(&lock);
	refusal = how;
	refusing_until_us = duration_us == UNTIL_TOLD ? UNTIL_TOLD : now_us() + duration_us;
	pthread_mutex_unlock(&lock);
}

void subnet_manager_accept_joins(void)
{
	pthread_mutex_lock(&lock);
	if (is_refusing())
		refusing_until_us = now_us();
	pthread_mutex_unlock(&lock);
}

static void record(struct membership membership)
{
	struct membership *copy = allocate(sizeof(*copy));

	*copy = membership;
	LIST_INSERT_HEAD(&memberships, copy, link);
}

static int refuse_join(struct rdma_cm_id *id, struct sockaddr *group, void *context)
{
	joins_refused++;
	if (refusal == REFUSE_AT_ONCE) {
		errno = EADDRNOTAVAIL;
		return -1;
	}
	record((struct membership){
		.id = id, .group = ipv4(group), .context = context, .state = REFUSED });
	forgery_raise(id, context, -ETIMEDOUT);
	return 0;
}

static int accept_join(struct rdma_cm_id *id, struct sockaddr *group, void *context)
{
	/* The switches first: another thread may fetch the join's event, and attach, at once. */
	switches_expect_join(ipv4(group), ipv4(rdma_get_local_addr(id)));
	if (REAL(rdma_join_multicast)(id, group, context) != 0)
		return -1;
	record((struct membership){
		.id = id, .group = ipv4(group), .context = context, .state = WORKING });
	switches_joined(ipv4(group));
	joins_accepted++;
	last_join_us = now_us();
	return 0;
}

int subnet_manager_join(struct rdma_cm_id *id, struct sockaddr *group, void *context)
{
	if (group->sa_family != AF_INET)
		return REAL(rdma_join_multicast)(id, group, context);

	pthread_mutex_lock(&lock);
	int result = (is_refusing() ? refuse_join : accept_join)(id, group, context);
	pthread_mutex_unlock(&lock);
	return result;
}

int subnet_manager_leave(struct rdma_cm_id *id, struct sockaddr *group)
{
	struct membership *membership;
	bool known_to_kernel = true;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(membership, &memberships, link) {
		if (membership->id != id || membership->group.s_addr != ipv4(group).s_addr)
			continue;
		if (is_refusing())
			switches_outlast_leave(membership->group);
		known_to_kernel = membership->state != REFUSED;
		forgery_withdraw(id);
		LIST_REMOVE(membership, link);
		free(membership);
		break;
	}
	pthread_mutex_unlock(&lock);
	return known_to_kernel ? REAL(rdma_leave_multicast)(id, group) : 0;
}

void subnet_manager_forget(struct rdma_cm_id *id)
{
	pthread_mutex_lock(&lock);
	for (struct membership *each = LIST_FIRST(&memberships), *next; each; each = next) {
		next = LIST_NEXT(each, link);
		if (each->id == id) {
			LIST_REMOVE(each, link);
			free(each);
		}
	}
	forgery_withdraw(id);
	pthread_mutex_unlock(&lock);
}

static void report_time(FILE *out, const char *name, uint64_t time_us, bool known)
{
	if (known)
		fprintf(out, ",\"%s\":%" PRIu64, name, time_us);
	else
		fprintf(out, ",\"%s\":null", name);
}

void subnet_manager_report(FILE *out)
{
	const struct membership *membership;
	long held = 0, working = 0;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(membership, &memberships, link) {
		held++;
		working += membership->state == WORKING;
	}
	fprintf(out, "\"memberships\":%ld,\"working_memberships\":%ld,", held, working);
	fprintf(out, "\"errors_raised\":%ld,\"joins_refused\":%ld,\"joins_accepted\":%ld",
		errors_raised, joins_refused, joins_accepted);
	report_time(out, "joins_work_since", refusing_until_us, refusing_until_us && !is_refusing());
	report_time(out, "last_join", last_join_us, last_join_us != 0);
	pthread_mutex_unlock(&lock);
}
