/* SPDX-License-Identifier: BSD-3-Clause */

/* A node hears itself, even with no fabric. */

#include "check.h"
#include "groups.h"

TEST(own_multicasts_come_later_once_and_in_order)
{
	struct node *node = node_without_device();

	/* The fabric could not take them. */
	assert_int_equal(send_data(node->rings[0], 1), -1);
	assert_int_equal(send_batched(node->rings[0], 2), -1);
	assert_int_equal(send_join(node->rings[0], 3), -1);
	assert_int_equal(totemiba_send_flush(node->rings[0]), 0);
	assert_deliveries(node, "");
	settle(node);
	assert_deliveries(node, "1 2 3");
}

/* The node reads 1090 bytes of each, as a host does. */
TEST(frames_of_every_size_come_back_whole)
{
	const unsigned int lengths[] = { FRAME_MIN_BYTES, 1089, 1090, 1091, FRAME_SIZE_MAX, 25 };
	struct node *node = node_without_device();

	for (int i = 0; i < (int)(sizeof(lengths) / sizeof(lengths[0])); i++) {
		frame_send(totemiba_mcast_flush_send, node->rings[0],
			   (struct frame){ DATA, (uint32_t)i, lengths[i] });
		RUN_UNTIL(node->delivery_count > i);
		assert_int_equal(node->deliveries[i].frame.length, lengths[i]);
	}
}

TEST(a_token_to_itself_comes_later_once_and_behind_the_data)
{
	struct node *node = node_without_device();

	node_target(node, NOWHERE);
	send_batched(node->rings[0], 1);
	assert_int_equal(send_token(node->rings[0], 2), 0);
	assert_deliveries(node, "");
	RUN_UNTIL(has_delivered(node, 2));
	settle(node);
	assert_deliveries(node, "1 2");
}

TEST(a_token_for_no_one_or_another_node_does_not_come_back)
{
	struct node *node = node_without_device();

	send_token(node->rings[0], 1);
	node_target(node, NOWHERE_PEER);
	send_token(node->rings[0], 2);
	node_target(node, NOWHERE);
	send_token(node->rings[0], 3);
	RUN_UNTIL(has_delivered(node, 3));
	settle(node);
	assert_deliveries(node, "3");
}

TEST(each_target_is_completed_once_before_the_call_returns)
{
	struct node *node = node_without_device();

	node_target(node, NOWHERE_PEER);
	assert_int_equal(node->targets_set, 1);
	node_target(node, NOWHERE_PEER);
	assert_int_equal(node->targets_set, 2);
	assert_int_equal(totemiba_iface_check(node->rings[0]), 0);
	settle(node);
	assert_int_equal(node->targets_set, 2);
}

TEST(a_stopped_loop_costs_frames_and_not_unbounded_memory)
{
	/* Small frames share a buffer, so the limit is one of bytes. */
	enum { FLOOD = 10000, BYTES = 4000 };
	struct node *node = node_without_device();

	for (uint32_t id = 0; id < FLOOD; id++)
		frame_send(totemiba_mcast_flush_send, node->rings[0],
			   (struct frame){ DATA, id, BYTES });
	assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
	assert_in_range(node->delivery_count, node->config.window_size, FLOOD - 1);
	send_data(node->rings[0], FLOOD);
	RUN_UNTIL(has_delivered(node, FLOOD));
}

#if STAND_IN_STATS
TEST(failed_multicasts_are_counted_and_tokens_are_not)
{
	struct node *node = node_without_device();

	send_data(node->rings[0], 1);
	send_batched(node->rings[0], 2);
	assert_int_equal(node->stats.continuous_sendmsg_failures, 2);
	node_target(node, NOWHERE_PEER);
	send_token(node->rings[0], 3);
	assert_int_equal(node->stats.continuous_sendmsg_failures, 2);
}
#endif

TEST(a_host_need_not_keep_statistics)
{
	struct node *node = node_new(1);
	struct initialize_arguments arguments = node_arguments(node, 0);

	node_add_ring(node, NOWHERE_NETWORK, NOWHERE);
	arguments.stats = NULL;
	assert_int_equal(initialize_with(arguments), 0);
	send_data(node->rings[0], 1);
	settle(node);
	assert_deliveries(node, "1");
}

int test_self_delivery(void)
{
	const struct CMUnitTest tests[] = {
		CASE(own_multicasts_come_later_once_and_in_order),
		CASE(frames_of_every_size_come_back_whole),
		CASE(a_token_to_itself_comes_later_once_and_behind_the_data),
		CASE(a_token_for_no_one_or_another_node_does_not_come_back),
		CASE(each_target_is_completed_once_before_the_call_returns),
		CASE(a_stopped_loop_costs_frames_and_not_unbounded_memory),
#if STAND_IN_STATS
		CASE(failed_multicasts_are_counted_and_tokens_are_not),
#endif
		CASE(a_host_need_not_keep_statistics),
	};

	return cmocka_run_group_tests_name("self delivery", tests, NULL, NULL);
}
