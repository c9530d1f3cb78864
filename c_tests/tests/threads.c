/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * corosync 1.4 sends from its IPC and timer threads. The loop and the node
 * abort if such a send touches the loop or calls back.
 */

#include <pthread.h>
#include <stdatomic.h>

#include "check.h"
#include "groups.h"

#define SENDERS 4
#define FRAMES_EACH 200
/* As small as those of the host's IPC threads. */
#define STACK_BYTES (200 * 1024)

struct sender {
	pthread_t thread;
	void *ring;
	uint32_t first_id;
	uint32_t count;
};

/* The host's own lock: its threads send with it held, and deliver_fn takes it. */
static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static void start(struct sender *sender, void *(*body)(void *))
{
	pthread_attr_t attributes;

	pthread_attr_init(&attributes);
	assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_BYTES), 0);
	assert_int_equal(pthread_create(&sender->thread, &attributes, body, sender), 0);
	pthread_attr_destroy(&attributes);
}

static void join(struct sender *sender)
{
	assert_int_equal(pthread_join(sender->thread, NULL), 0);
}

static void *send_with_host_lock(void *argument)
{
	struct sender *sender = argument;

	for (uint32_t i = 0; i < sender->count; i++) {
		pthread_mutex_lock(&host_lock);
		send_data(sender->ring, sender->first_id + i);
		pthread_mutex_unlock(&host_lock);
	}
	return NULL;
}

TEST(a_send_from_another_thread_wakes_the_loop)
{
	struct node *node = node_without_device();
	struct sender sender = { .ring = node->rings[0], .first_id = 1, .count = 1 };

	/* The worker is done, and a turn that does not wait sees no retry. */
	RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	settle(node);
	start(&sender, send_with_host_lock);
	join(&sender);
	loop_turn(0);
	assert_deliveries(node, "1");
}

static void wait_for_a_sender(struct node *node, struct frame frame)
{
	struct sender sender = { .ring = node->rings[0], .first_id = 2, .count = 1 };

	if (frame.id != 1)
		return;
	start(&sender, send_with_host_lock);
	join(&sender);
}

/* That is what deliver_fn does when it waits for the host's lock. */
TEST(a_delivery_can_wait_for_a_thread_that_sends)
{
	struct node *node = node_without_device();

	node->on_frame = wait_for_a_sender;
	send_data(node->rings[0], 1);
	RUN_UNTIL(has_delivered(node, 2));
	settle(node);
	assert_deliveries(node, "1 2");
}

static void flush_with_host_lock(struct node *node, struct frame frame)
{
	(void)frame;
	pthread_mutex_lock(&host_lock);
	assert_int_equal(totemiba_send_flush(node->rings[0]), 0);
	pthread_mutex_unlock(&host_lock);
}

TEST(each_threads_frames_arrive_once_and_in_order)
{
	struct node *node = node_without_device();
	struct sender senders[SENDERS];
	uint32_t arrived[SENDERS] = { 0 };

	node->on_frame = flush_with_host_lock;
	for (uint32_t i = 0; i < SENDERS; i++) {
		senders[i] = (struct sender){
			.ring = node->rings[0], .first_id = i * FRAMES_EACH, .count = FRAMES_EACH
		};
		start(&senders[i], send_with_host_lock);
	}
	RUN_UNTIL(node->delivery_count >= SENDERS * FRAMES_EACH);
	for (int i = 0; i < SENDERS; i++)
		join(&senders[i]);
	settle(node);

	assert_int_equal(node->delivery_count, SENDERS * FRAMES_EACH);
	for (int i = 0; i < node->delivery_count; i++) {
		uint32_t id = node->deliveries[i].frame.id;

		assert_int_equal(id % FRAMES_EACH, arrived[id / FRAMES_EACH]++);
	}
}

static atomic_bool finalized;

static void *send_through_finalize(void *argument)
{
	struct sender *sender = argument;

	while (!finalized)
		send_data(sender->ring, sender->first_id);
	assert_int_equal(send_data(sender->ring, sender->first_id), -1);
#if STAND_IN_MAJOR == 1
	assert_int_equal(totemiba_crypto_set(sender->ring, 1), -1);
#endif
	return NULL;
}

TEST(threads_can_send_during_and_after_finalize)
{
	struct node *node = node_without_device();
	struct sender senders[SENDERS];

	for (uint32_t i = 0; i < SENDERS; i++) {
		senders[i] = (struct sender){ .ring = node->rings[0], .first_id = i };
		start(&senders[i], send_through_finalize);
	}
	RUN_UNTIL(node->delivery_count > 0);
	assert_int_equal(totemiba_finalize(node->rings[0]), 0);
	finalized = true;
	for (int i = 0; i < SENDERS; i++)
		join(&senders[i]);
	assert_int_equal(loop_timer_count() + loop_watch_count(), 0);
}

int test_threads(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_send_from_another_thread_wakes_the_loop),
		CASE(a_delivery_can_wait_for_a_thread_that_sends),
		CASE(each_threads_frames_arrive_once_and_in_order),
		CASE(threads_can_send_during_and_after_finalize),
	};

	return cmocka_run_group_tests_name("threads", tests, NULL, NULL);
}
