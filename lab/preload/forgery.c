/*
 * Only the kernel can make a channel readable. So each forged event has a decoy id on the same
 * channel, which resolves a local address, and takes the place of the decoy's event.
 */
#include "forgery.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#define DECOY_TIMEOUT_MS 1000

struct forgery {
	struct rdma_cm_event event;
	/* Null once the event has been fetched. */
	struct rdma_cm_id *decoy;
	LIST_ENTRY(forgery) link;
};

static LIST_HEAD(, forgery) forgeries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Its address is the context of every decoy. */
static char decoy_mark;

void forgery_raise(struct rdma_cm_id *id, void *join_context, int status)
{
	struct forgery *forgery = allocate(sizeof(*forgery));

	forgery->event.id = id;
	forgery->event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
	forgery->event.status = status;
	forgery->event.param.ud.private_data = join_context;

	pthread_mutex_lock(&lock);
	if (REAL(rdma_create_id)(id->channel, &forgery->decoy, &decoy_mark, RDMA_PS_UDP) != 0 ||
	    rdma_resolve_addr(forgery->decoy, NULL, rdma_get_local_addr(id), DECOY_TIMEOUT_MS) != 0)
		give_up("cannot raise a multicast error");
	LIST_INSERT_HEAD(&forgeries, forgery, link);
	pthread_mutex_unlock(&lock);
}

void forgery_withdraw(struct rdma_cm_id *id)
{
	pthread_mutex_lock(&lock);
	for (struct forgery *forgery = LIST_FIRST(&forgeries), *next; forgery; forgery = next) {
		next = LIST_NEXT(forgery, link);
		if (forgery->event.id == id && forgery->decoy) {
			REAL(rdma_destroy_id)(forgery->decoy);
			LIST_REMOVE(forgery, link);
			free(forgery);
		}
	}
	pthread_mutex_unlock(&lock);
}

/* The event that `decoy` stands for, or null if that has just been withdrawn. */
static struct rdma_cm_event *exchange(struct rdma_cm_id *decoy)
{
	struct forgery *forgery;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(forgery, &forgeries, link) {
		if (forgery->decoy == decoy) {
			REAL(rdma_destroy_id)(decoy);
			forgery->decoy = NULL;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return forgery ? &forgery->event : NULL;
}

int forgery_get_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	do {
		if (REAL(rdma_get_cm_event)(channel, event) != 0)
			return -1;
		struct rdma_cm_id *id = (*event)->id;
		if (id->context != &decoy_mark)
			return 0;
		/* Before taking the lock, whose holder may be waiting to destroy this decoy. */
		REAL(rdma_ack_cm_event)(*event);
		*event = exchange(id);
	} while (!*event);
	return 0;
}

int forgery_ack_event(struct rdma_cm_event *event)
{
	struct forgery *forgery;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(forgery, &forgeries, link) {
		if (&forgery->event == event) {
			LIST_REMOVE(forgery, link);
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	if (!forgery)
		return REAL(rdma_ack_cm_event)(event);
	free(forgery);
	return 0;
}
