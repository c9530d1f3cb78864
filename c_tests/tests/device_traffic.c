/* SPDX-License-Identifier: BSD-3-Clause */

/* Two nodes that talk through a real device. */

#include <pthread.h>

#include "check.h"
#include "device.h"
#include "groups.h"

static struct node *one, *two;

static void start_pair(void)
{
	one = started_device_node(0);
	two = started_device_node(1);
	node_target(one, device_addresses[1]);
	node_target(two, device_addresses[0]);
}

TEST(a_multicast_reaches_both_nodes_once)
{
	start_pair();
	assert_int_equal(send_batched(one->rings[0], 1), 0);
	assert_int_equal(totemiba_send_flush(one->rings[0]), 0);
	assert_deliveries(one, "");
	RUN_UNTIL(has_delivered(two, 1));
	/* The fabric's echo of the first would come before this answer. */
	assert_int_equal(send_data(two->rings[0], 2), 0);
	RUN_UNTIL(has_delivered(one, 2) && has_delivered(two, 2));
	assert_deliveries(one, "1 2");
	assert_deliveries(two, "1 2");
}

TEST(frames_cross_whole_whether_or_not_they_fit_the_port)
{
	start_pair();
	unsigned int mtu = totemiba_ring_port_mtu(one->rings[0], 0);
	const struct frame frames[] = {
		{ DATA, 1, mtu },
		{ DATA, 2, mtu + 1 },
		{ DATA, 3, FRAME_SIZE_MAX - DATA_HEADER_BYTES },
		{ JOIN, 4, MEMBERSHIP_MAX_BYTES },
	};

	for (int i = 0; i < 4; i++) {
		assert_int_equal(frame_send(totemiba_mcast_flush_send, one->rings[0], frames[i]), 0);
		RUN_UNTIL(has_delivered(two, frames[i].id));
		assert_int_equal(two->deliveries[i].frame.length, frames[i].length);
	}
	assert_deliveries(two, "1 2 3 4");
}

TEST(a_frame_too_short_for_its_type_is_not_delivered)
{
	struct frame stub = { DATA, 1, FRAME_MIN_BYTES };

	start_pair();
	assert_int_equal(frame_send(totemiba_mcast_flush_send, one->rings[0], stub), 0);
	assert_int_equal(send_data(one->rings[0], 2), 0);
	RUN_UNTIL(has_delivered(two, 2));
	assert_deliveries(two, "2");
	assert_int_equal(log_count(LOG_WARNING, "dropping frames"), 1);
}

TEST(a_node_outside_the_hosts_member_list_is_not_heard)
{
	one = started_device_node(0);
	two = device_node(1);
	two->interfaces[0].member_list[0] = address_parse(device_addresses[1], 2);
	two->interfaces[0].member_count = 1;
	node_initialize(two);
	RUN_UNTIL(two->report_count > 0);
	for (; log_count(LOG_WARNING, "not in the nodelist") == 0; loop_turn(50))
		assert_int_equal(send_data(one->rings[0], 1), 0);
	assert_deliveries(two, "");
}

/* Enough to use every send and receive buffer more than once. */
#define VISITS 100
#define IDS_PER_VISIT 10

static uint32_t next_token;

/* Like Totem, this ignores a repeated token. The transport repeats one that may be lost. */
static void pass_token(struct node *node, struct frame frame)
{
	if (frame.type != TOKEN || frame.id < next_token || frame.id == VISITS * IDS_PER_VISIT)
		return;
	next_token = frame.id + IDS_PER_VISIT;
	assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
	for (uint32_t i = 1; i < IDS_PER_VISIT; i++)
		assert_int_equal(send_batched(node->rings[0], frame.id + i), 0);
	assert_int_equal(totemiba_send_flush(node->rings[0]), 0);
	assert_int_equal(send_token(node->rings[0], frame.id + IDS_PER_VISIT), 0);
}

static void assert_data_came_once_and_every_token(const struct node *node)
{
	bool seen[VISITS * IDS_PER_VISIT + 1] = { false };

	for (int i = 0; i < node->delivery_count; i++) {
		struct frame frame = node->deliveries[i].frame;

		assert_true(frame.type == TOKEN || !seen[frame.id]);
		seen[frame.id] = true;
	}
	for (uint32_t id = 0; id <= VISITS * IDS_PER_VISIT; id++) {
		bool is_token = id % IDS_PER_VISIT == 0;
		const struct node *holder = id / IDS_PER_VISIT % 2 == 0 ? two : one;

		assert_int_equal(seen[id], !is_token || node == holder);
	}
}

TEST(the_token_circles_with_a_burst_at_each_visit)
{
	const uint32_t last = VISITS * IDS_PER_VISIT;

	start_pair();
	one->on_frame = two->on_frame = pass_token;
	assert_int_equal(send_token(one->rings[0], 0), 0);
	RUN_UNTIL(has_delivered(two, last) && has_delivered(two, last - 1) &&
		  has_delivered(one, last - 1));
	assert_data_came_once_and_every_token(one);
	assert_data_came_once_and_every_token(two);
}

static void flush_until_data_arrives(struct node *node, struct frame frame)
{
	if (frame.id != 1)
		return;
	assert_int_equal(send_token(one->rings[0], 2), 0);
	assert_int_equal(send_join(one->rings[0], 3), 0);
	assert_int_equal(send_data(one->rings[0], 4), 0);
	while (!has_delivered(node, 4))
		assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
}

TEST(recv_flush_takes_a_peers_data_but_not_its_join_or_token)
{
	start_pair();
	two->on_frame = flush_until_data_arrives;
	assert_int_equal(send_token(one->rings[0], 1), 0);
	RUN_UNTIL(has_delivered(two, 2) && has_delivered(two, 3));
	assert_deliveries(two, "1 (4) 3 2");
}

TEST(recv_mcast_empty_discards_a_peers_multicast)
{
	start_pair();
	assert_int_equal(send_data(one->rings[0], 1), 0);
	while (totemiba_recv_mcast_empty(two->rings[0]) == 0)
		sched_yield();
	assert_int_equal(send_data(one->rings[0], 2), 0);
	RUN_UNTIL(has_delivered(two, 2));
	assert_deliveries(two, "2");
}

static void *send_from_thread(void *ring)
{
	assert_int_equal(send_data(ring, 1), 0);
	return NULL;
}

TEST(another_threads_multicast_reaches_the_peer)
{
	pthread_t thread;

	start_pair();
	assert_int_equal(pthread_create(&thread, NULL, send_from_thread, one->rings[0]), 0);
	RUN_UNTIL(has_delivered(one, 1) && has_delivered(two, 1));
	assert_int_equal(pthread_join(thread, NULL), 0);
}

TEST(the_last_messages_get_out_before_finalize_returns)
{
	start_pair();
	assert_int_equal(send_join(one->rings[0], 1), 0);
	assert_int_equal(send_batched(one->rings[0], 2), 0);
	assert_int_equal(totemiba_finalize(one->rings[0]), 0);
	RUN_UNTIL(has_delivered(two, 2));
	assert_deliveries(two, "1 2");
	assert_deliveries(one, "");
}

static void finalize(struct node *node, struct frame frame)
{
	(void)frame;
	assert_int_equal(totemiba_finalize(node->rings[0]), 0);
}

/* The frame lies in the registered memory that finalize releases. */
TEST(a_received_frame_outlasts_finalize_from_its_delivery)
{
	start_pair();
	two->on_frame = finalize;
	assert_int_equal(send_data(one->rings[0], 1), 0);
	assert_int_equal(send_data(one->rings[0], 2), 0);
	RUN_UNTIL(has_delivered(two, 1));
	assert_int_equal(loop_watch_count(), 1);
	assert_deliveries(two, "1");
}

int test_device_traffic(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_multicast_reaches_both_nodes_once),
		CASE(frames_cross_whole_whether_or_not_they_fit_the_port),
		CASE(a_frame_too_short_for_its_type_is_not_delivered),
		CASE(a_node_outside_the_hosts_member_list_is_not_heard),
		CASE(the_token_circles_with_a_burst_at_each_visit),
		CASE(recv_flush_takes_a_peers_data_but_not_its_join_or_token),
		CASE(recv_mcast_empty_discards_a_peers_multicast),
		CASE(another_threads_multicast_reaches_the_peer),
		CASE(the_last_messages_get_out_before_finalize_returns),
		CASE(a_received_frame_outlasts_finalize_from_its_delivery),
	};

	return cmocka_run_group_tests_name("device traffic", tests, NULL, NULL);
}
