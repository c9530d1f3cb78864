/* SPDX-License-Identifier: BSD-3-Clause */

/* What finalize releases, and what is left of a context afterwards. */

#include "check.h"
#include "groups.h"

static void assert_finalize_releases_everything(struct node *node)
{
	assert_int_equal(loop_watch_count(), 1);
	assert_false(check_is_at_baseline());

	assert_int_equal(totemiba_finalize(node->rings[0]), 0);
	assert_int_equal(loop_timer_count(), 0);
	assert_int_equal(loop_watch_count(), 0);
	RUN_UNTIL(check_is_at_baseline());
}

TEST(finalize_before_the_loop_has_run)
{
	struct node *node = node_without_device();

	assert_int_equal(loop_timer_count(), 1);
	assert_finalize_releases_everything(node);
}

TEST(finalize_with_a_retry_and_frames_pending)
{
	struct node *node = node_without_device();

	RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	node_target(node, NOWHERE);
	send_token(node->rings[0], 1);
	send_join(node->rings[0], 2);
	assert_finalize_releases_everything(node);
	assert_deliveries(node, "");
}

TEST(a_finalized_context_refuses_work)
{
	struct node *node = node_without_device();
	struct totem_ip_address target = address_parse(NOWHERE, 1);
	void *ring = node->rings[0];

	node_target(node, NOWHERE);
	send_data(ring, 1);
	assert_int_equal(totemiba_finalize(ring), 0);

	assert_int_equal(totemiba_finalize(ring), -1);
	assert_int_equal(send_token(ring, 2), -1);
	assert_int_equal(send_data(ring, 3), -1);
	assert_int_equal(send_batched(ring, 4), -1);
	assert_int_equal(totemiba_send_flush(ring), -1);
	assert_int_equal(totemiba_recv_flush(ring), -1);
	assert_int_equal(totemiba_recv_mcast_empty(ring), 0);
	assert_int_equal(totemiba_iface_check(ring), -1);
	assert_int_equal(totemiba_processor_count_set(ring, 1), -1);
	assert_int_equal(totemiba_token_target_set(ring, &target), -1);
	assert_string_equal(totemiba_iface_print(ring), NOWHERE);
	totemiba_ring_readable(ring);
	totemiba_ring_timer(ring);
	assert_int_equal(node->targets_set, 1);
	assert_deliveries(node, "");
}

TEST(finalizing_one_ring_leaves_another_running)
{
	struct node *leaving = node_without_device(), *staying = node_without_device();

	assert_int_equal(totemiba_finalize(leaving->rings[0]), 0);
	assert_int_equal(loop_watch_count(), 1);
	send_data(staying->rings[0], 1);
	settle(staying);
	assert_deliveries(staying, "1");
}

int test_finalize(void)
{
	const struct CMUnitTest tests[] = {
		CASE(finalize_before_the_loop_has_run),
		CASE(finalize_with_a_retry_and_frames_pending),
		CASE(a_finalized_context_refuses_work),
		CASE(finalizing_one_ring_leaves_another_running),
	};

	return cmocka_run_group_tests_name("finalize", tests, NULL, NULL);
}
