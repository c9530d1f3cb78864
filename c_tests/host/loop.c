/* SPDX-License-Identifier: BSD-3-Clause */

#include "loop.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "rule.h"

#define SLOTS 16
#define NS_PER_MS UINT64_C(1000000)

#if STAND_IN_MAJOR == 1
#include <corosync/totem/coropoll.h>
typedef int (*ready_fn)(hdb_handle_t loop, int fd, int revents, void *data);
#else
typedef int32_t (*ready_fn)(int32_t fd, int32_t revents, void *data);
#endif

struct watch {
	ready_fn ready;
	int fd;
	int events;
	void *data;
};

struct timer {
	uint64_t serial;
	uint64_t due_ns;
	void (*fire)(void *data);
	void *data;
	/* coropoll keeps the address of the caller's handle, and clears it. */
	void **handle;
};

static struct stand_in_loop {
	struct watch watches[SLOTS];
	/* On the heap, so that the sanitizer sees a stale coropoll handle. */
	struct timer *timers[SLOTS];
	uint64_t last_serial;
	bool refuse_watch;
} the_loop;

stand_in_loop_t loop_handle(void)
{
#if STAND_IN_MAJOR == 1
	/* Both halves count, as in a real handle. */
	return UINT64_C(0xFEDCBA9800000001);
#else
	return &the_loop;
#endif
}

bool loop_is_this_thread(void)
{
	return gettid() == getpid();
}

static void check_caller(stand_in_loop_t loop)
{
	RULE(loop == loop_handle(), "the loop is the one given to initialize");
	RULE(loop_is_this_thread(), "only the loop's thread touches the loop");
}

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + (uint64_t)now.tv_nsec;
}

static struct watch *find_watch(int fd)
{
	for (int i = 0; i < SLOTS; i++)
		if (the_loop.watches[i].ready != NULL && the_loop.watches[i].fd == fd)
			return &the_loop.watches[i];
	return NULL;
}

static int add_watch(stand_in_loop_t loop, struct watch watch)
{
	int slot = 0;

	check_caller(loop);
	RULE(find_watch(watch.fd) == NULL, "a descriptor is added once");
	if (the_loop.refuse_watch)
		return -ENOMEM;
	while (the_loop.watches[slot].ready != NULL)
		RULE(++slot < SLOTS, "descriptors do not pile up");
	the_loop.watches[slot] = watch;
	return 0;
}

static int delete_watch(stand_in_loop_t loop, int fd)
{
	struct watch *watch = find_watch(fd);

	check_caller(loop);
	RULE(watch != NULL, "only a watched descriptor is deleted");
	RULE(fcntl(fd, F_GETFD) != -1, "a descriptor is deleted before it is closed");
	watch->ready = NULL;
	return 0;
}

static struct timer *add_timer(stand_in_loop_t loop, uint64_t ns, void *data, void (*fire)(void *))
{
	struct timer *timer = malloc(sizeof(*timer));
	int slot = 0;

	check_caller(loop);
	RULE(timer != NULL, "there is memory for a timer");
	for (int i = 0; i < SLOTS; i++)
		RULE(the_loop.timers[i] == NULL || the_loop.timers[i]->data != data,
		     "a ring's timer handle is not reused while it is pending");
	while (the_loop.timers[slot] != NULL)
		RULE(++slot < SLOTS, "timers do not pile up");
	*timer = (struct timer){ ++the_loop.last_serial, now_ns() + ns, fire, data, NULL };
	return the_loop.timers[slot] = timer;
}

static void remove_timer(int slot)
{
	struct timer *timer = the_loop.timers[slot];

	if (timer->handle != NULL) {
		RULE(*timer->handle == timer, "a pending timer's handle stays where it is");
		*timer->handle = NULL;
	}
	free(timer);
	the_loop.timers[slot] = NULL;
}

static int delete_timer(stand_in_loop_t loop, uint64_t serial)
{
	int slot = 0;

	check_caller(loop);
	while (the_loop.timers[slot] == NULL || the_loop.timers[slot]->serial != serial)
		RULE(++slot < SLOTS, "only a pending timer is deleted");
	remove_timer(slot);
	return 0;
}

#if STAND_IN_MAJOR == 1

int poll_dispatch_add(hdb_handle_t loop, int fd, int events, void *data, ready_fn ready)
{
	return add_watch(loop, (struct watch){ ready, fd, events, data });
}

int poll_dispatch_delete(hdb_handle_t loop, int fd)
{
	return delete_watch(loop, fd);
}

int poll_timer_add(hdb_handle_t loop, int ms, void *data, void (*fire)(void *),
		   poll_timer_handle *handle)
{
	RULE(ms >= 0, "a delay is not negative");
	struct timer *timer = add_timer(loop, (uint64_t)ms * NS_PER_MS, data, fire);

	timer->handle = handle;
	*handle = timer;
	return 0;
}

int poll_timer_delete(hdb_handle_t loop, poll_timer_handle handle)
{
	RULE(handle != NULL, "only a pending timer is deleted");
	return delete_timer(loop, ((struct timer *)handle)->serial);
}

static int call_ready(struct watch watch, int revents)
{
	return watch.ready(loop_handle(), watch.fd, revents, watch.data);
}

#else

int32_t qb_loop_poll_add(qb_loop_t *loop, enum qb_loop_priority priority, int32_t fd,
			 int32_t events, void *data, ready_fn ready)
{
	RULE(priority == QB_LOOP_MED, "transports run at medium priority");
	return add_watch(loop, (struct watch){ ready, fd, events, data });
}

int32_t qb_loop_poll_del(qb_loop_t *loop, int32_t fd)
{
	return delete_watch(loop, fd);
}

int32_t qb_loop_timer_add(qb_loop_t *loop, enum qb_loop_priority priority, uint64_t ns,
			  void *data, void (*fire)(void *), qb_loop_timer_handle *handle)
{
	RULE(priority == QB_LOOP_MED, "transports run at medium priority");
	*handle = add_timer(loop, ns, data, fire)->serial;
	return 0;
}

int32_t qb_loop_timer_del(qb_loop_t *loop, qb_loop_timer_handle handle)
{
	return delete_timer(loop, handle);
}

static int call_ready(struct watch watch, int revents)
{
	return watch.ready(watch.fd, revents, watch.data);
}

#endif

static int ms_until_timer(int limit_ms)
{
	uint64_t now = now_ns(), end = now + (uint64_t)limit_ms * NS_PER_MS;

	for (int i = 0; i < SLOTS; i++)
		if (the_loop.timers[i] != NULL && the_loop.timers[i]->due_ns < end)
			end = the_loop.timers[i]->due_ns;
	return end <= now ? 0 : (int)((end - now + NS_PER_MS - 1) / NS_PER_MS);
}

static void fire_due_timers(void)
{
	for (int i = 0; i < SLOTS; i++) {
		if (the_loop.timers[i] == NULL || the_loop.timers[i]->due_ns > now_ns())
			continue;
		struct timer timer = *the_loop.timers[i];

		remove_timer(i);
		timer.fire(timer.data);
	}
}

void loop_turn(int limit_ms)
{
	struct pollfd fds[SLOTS];

	for (int i = 0; i < SLOTS; i++) {
		const struct watch *watch = &the_loop.watches[i];

		fds[i] = (struct pollfd){ watch->ready ? watch->fd : -1, (short)watch->events, 0 };
	}
	RULE(poll(fds, SLOTS, ms_until_timer(limit_ms)) >= 0 || errno == EINTR, "poll works");
	for (int i = 0; i < SLOTS; i++) {
		const struct watch *watch = find_watch(fds[i].fd);

		if (watch == NULL || fds[i].revents == 0)
			continue;
		RULE(!(fds[i].revents & POLLNVAL), "a watched descriptor stays open");
		RULE(call_ready(*watch, fds[i].revents) == 0, "a descriptor's callback returns 0");
	}
	fire_due_timers();
}

int loop_timer_count(void)
{
	int count = 0;

	for (int i = 0; i < SLOTS; i++)
		count += the_loop.timers[i] != NULL;
	return count;
}

int loop_watch_count(void)
{
	int count = 0;

	for (int i = 0; i < SLOTS; i++)
		count += the_loop.watches[i].ready != NULL;
	return count;
}

void loop_refuse_watches(bool refuse)
{
	the_loop.refuse_watch = refuse;
}
