/* SPDX-License-Identifier: BSD-3-Clause */

/* Calls from inside callbacks. The node checks that each delivered buffer outlasts them. */

#include "check.h"
#include "groups.h"

/* A node that does `on_frame`, and is about to be delivered token 1. */
static struct node *node_with_token(void (*on_frame)(struct node *, struct frame))
{
	struct node *node = node_without_device();

	node->on_frame = on_frame;
	node_target(node, NOWHERE);
	assert_int_equal(send_token(node->rings[0], 1), 0);
	return node;
}

static void visit(struct node *node, struct frame frame)
{
	if (frame.id != 1)
		return;
	send_data(node->rings[0], 2);
	send_batched(node->rings[0], 3);
	assert_int_equal(totemiba_send_flush(node->rings[0]), 0);
	assert_int_equal(totemiba_processor_count_set(node->rings[0], 1), 0);
	assert_int_equal(totemiba_iface_check(node->rings[0]), 0);
	assert_int_equal(send_token(node->rings[0], 4), 0);
}

TEST(sends_from_a_delivery_arrive_after_it)
{
	struct node *node = node_with_token(visit);

	RUN_UNTIL(has_delivered(node, 4));
	settle(node);
	assert_deliveries(node, "1 2 3 4");
}

static void flush_a_mixture(struct node *node, struct frame frame)
{
	if (frame.id != 1)
		return;
	send_data(node->rings[0], 2);
	send_join(node->rings[0], 3);
	send_token(node->rings[0], 4);
	send_batched(node->rings[0], 5);
	assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
}

TEST(recv_flush_delivers_data_but_no_join_and_no_token)
{
	struct node *node = node_with_token(flush_a_mixture);

	RUN_UNTIL(has_delivered(node, 4));
	settle(node);
	assert_deliveries(node, "1 (2 5) 3 4");
}

static void flush_twice(struct node *node, struct frame frame)
{
	if (frame.id == 1) {
		send_data(node->rings[0], 2);
		send_data(node->rings[0], 3);
	}
	if (frame.id <= 2)
		assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
}

TEST(recv_flush_can_nest)
{
	struct node *node = node_with_token(flush_twice);

	RUN_UNTIL(has_delivered(node, 3));
	settle(node);
	assert_deliveries(node, "1 (2 (3))");
}

static void answer_everything(struct node *node, struct frame frame)
{
	send_data(node->rings[0], frame.id + 1);
}

TEST(recv_flush_ends_although_each_delivery_sends)
{
	struct node *node = node_without_device();

	node->on_frame = answer_everything;
	send_data(node->rings[0], 1);
	assert_int_equal(totemiba_recv_flush(node->rings[0]), 0);
	assert_deliveries(node, "1");
}

/* A turn that never returned would overflow the node's record. */
TEST(the_loop_regains_control_although_each_delivery_sends)
{
	struct node *node = node_with_token(answer_everything);

	RUN_UNTIL(node->delivery_count > 1000);
	for (int i = 0; i < node->delivery_count; i++)
		assert_int_equal(node->deliveries[i].frame.id, i + 1);
}

static void discard(struct node *node, struct frame frame)
{
	if (frame.id != 1)
		return;
	assert_int_equal(totemiba_recv_mcast_empty(node->rings[0]), 0);
	send_data(node->rings[0], 2);
	send_join(node->rings[0], 3);
	send_token(node->rings[0], 4);
	assert_int_equal(totemiba_recv_mcast_empty(node->rings[0]), 1);
	assert_int_equal(totemiba_recv_mcast_empty(node->rings[0]), 0);
	send_data(node->rings[0], 5);
}

TEST(recv_mcast_empty_discards_multicasts_and_spares_tokens)
{
	struct node *node = node_with_token(discard);

	RUN_UNTIL(has_delivered(node, 4));
	settle(node);
	assert_deliveries(node, "1 5 4");
}

static void discard_the_rest(struct node *node, struct frame frame)
{
	if (frame.id == 1) {
		send_batched(node->rings[0], 2);
		send_batched(node->rings[0], 3);
	} else if (frame.id == 2) {
		assert_int_equal(totemiba_recv_mcast_empty(node->rings[0]), 1);
		assert_int_equal(totemiba_recv_mcast_empty(node->rings[0]), 0);
		send_batched(node->rings[0], 4);
	}
}

TEST(recv_mcast_empty_discards_the_rest_of_a_batch)
{
	struct node *node = node_with_token(discard_the_rest);

	RUN_UNTIL(has_delivered(node, 4));
	settle(node);
	assert_deliveries(node, "1 2 4");
}

static void commit_on_join(struct node *node, struct frame frame)
{
	if (frame.type == JOIN)
		node_target(node, NOWHERE);
}

static void send_commit_token(struct node *node)
{
	assert_int_equal(send_token(node->rings[0], 2), 0);
}

TEST(a_join_sets_the_target_whose_completion_sends_the_token)
{
	struct node *node = node_without_device();

	node->on_frame = commit_on_join;
	node->on_target_set = send_commit_token;
	send_join(node->rings[0], 1);
	RUN_UNTIL(has_delivered(node, 2));
	settle(node);
	assert_deliveries(node, "1 2");
	assert_int_equal(node->targets_set, 1);
}

static void finalize_in_a_flush(struct node *node, struct frame frame)
{
	if (frame.id == 1) {
		send_data(node->rings[0], 2);
		send_data(node->rings[0], 3);
		send_token(node->rings[0], 4);
		assert_int_equal(totemiba_recv_flush(node->rings[0]), -1);
	} else {
		assert_int_equal(totemiba_finalize(node->rings[0]), 0);
	}
}

TEST(finalize_from_a_delivery_ends_all_deliveries)
{
	struct node *node = node_with_token(finalize_in_a_flush);

	RUN_UNTIL(has_delivered(node, 2));
	assert_int_equal(loop_timer_count() + loop_watch_count(), 0);
	assert_deliveries(node, "1 (2)");
}

int test_reentry(void)
{
	const struct CMUnitTest tests[] = {
		CASE(sends_from_a_delivery_arrive_after_it),
		CASE(recv_flush_delivers_data_but_no_join_and_no_token),
		CASE(recv_flush_can_nest),
		CASE(recv_flush_ends_although_each_delivery_sends),
		CASE(the_loop_regains_control_although_each_delivery_sends),
		CASE(recv_mcast_empty_discards_multicasts_and_spares_tokens),
		CASE(recv_mcast_empty_discards_the_rest_of_a_batch),
		CASE(a_join_sets_the_target_whose_completion_sends_the_token),
		CASE(finalize_from_a_delivery_ends_all_deliveries),
	};

	return cmocka_run_group_tests_name("reentry", tests, NULL, NULL);
}
