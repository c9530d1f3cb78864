/* SPDX-License-Identifier: BSD-3-Clause */

/* How a node with a real device is reported to the host. */

#include "check.h"
#include "device.h"
#include "groups.h"

static void send_first_join(struct node *node)
{
	assert_int_equal(send_join(node->rings[0], 1), 0);
}

TEST(a_node_is_reported_once_and_can_send_from_the_report)
{
	struct node *node = device_node(0);

	node->on_report = send_first_join;
	node_initialize(node);
	RUN_UNTIL(has_delivered(node, 1));
	assert_address(node->reports[0], device_addresses[0], 1);
	assert_int_equal(log_count(LOG_NOTICE, "joined multicast group " GROUP), 1);

	assert_true(totemiba_ring_reaches(node->rings[0], 1, 0));
	assert_false(totemiba_ring_reaches(node->rings[0], 1, 1));

	assert_int_equal(totemiba_processor_count_set(node->rings[0], 1), 0);
	assert_int_equal(totemiba_iface_check(node->rings[0]), 0);
	settle(node);
	assert_int_equal(node->report_count, 1);
	assert_deliveries(node, "1");
}

TEST(the_queues_follow_a_window_that_the_host_raises_unannounced)
{
	struct node *node = started_device_node(0);

	node->config.window_size *= 4;
	assert_int_equal(send_data(node->rings[0], 1), 0);
	RUN_UNTIL(log_count(LOG_NOTICE, "opening the port again with queues") == 1);
	RUN_UNTIL(totemiba_ring_reaches(node->rings[0], 1, 0));
}

TEST(net_mtu_is_fitted_to_the_port_once_with_two_rings)
{
	struct node *node = device_node(0);

	node_add_ring(node, device_addresses[1], device_addresses[1]);
	node->interfaces[1].mcast_addr = address_parse("239.192.0.2", 0);
	node->config.net_mtu = 9000;
	node_initialize(node);
	RUN_UNTIL(node->report_count >= 2 && totemiba_ring_port_mtu(node->rings[0], 0) != 0);
	assert_int_equal(node->config.net_mtu + RECOVERY_HEADER_BYTES,
			 totemiba_ring_port_mtu(node->rings[0], 0));

	RUN_UNTIL(log_count(LOG_NOTICE, "joined multicast group") == 2);
	settle(node);
	assert_int_equal(node->report_count, 2);
	assert_address(node->reports[0], device_addresses[0], 1);
	assert_address(node->reports[1], device_addresses[1], 1);
}

TEST(ring_0_is_reported_first_although_it_has_no_device)
{
	struct node *node = node_new(1);

	node_add_ring(node, NOWHERE_NETWORK, NOWHERE);
	node_add_ring(node, device_addresses[0], device_addresses[0]);
	node_initialize(node);
	RUN_UNTIL(node->report_count > 0);
	settle(node);
	assert_int_equal(node->report_count, 2);
	assert_address(node->reports[0], NOWHERE, 1);
	assert_address(node->reports[1], device_addresses[0], 1);
}

TEST(an_absent_ring_1_is_reported_by_its_configured_address_until_it_has_one)
{
	struct node *node = device_node(0);

	node_add_ring(node, NOWHERE_NETWORK, NULL);
	node_initialize(node);
	RUN_UNTIL(node->report_count > 0);
	settle(node);
	assert_int_equal(node->report_count, 2);
	assert_address(node->reports[0], device_addresses[0], 1);
	assert_address(node->reports[1], NOWHERE_NETWORK, 1);

	addresses_add(NOWHERE_NETWORK, NOWHERE);
	RUN_UNTIL(node->report_count > 2);
	assert_address(node->reports[2], NOWHERE, 1);
}

TEST(nothing_reaches_the_host_until_ring_0_has_an_address)
{
	struct node *node = node_new(1), *peer = started_device_node(1);

	node_add_ring(node, NOWHERE_NETWORK, NULL);
	node_add_ring(node, device_addresses[0], device_addresses[0]);
	node_initialize(node);
	RUN_UNTIL(log_count(LOG_NOTICE, "ring 1: joined multicast group") > 0);
	assert_int_equal(send_data(node->rings[1], 1), 0);
	RUN_UNTIL(has_delivered(peer, 1));
	assert_int_equal(totemiba_recv_flush(node->rings[1]), 0);
	assert_int_equal(node->report_count, 0);
	assert_deliveries(node, "");

	addresses_add(NOWHERE_NETWORK, NOWHERE);
	RUN_UNTIL(node->report_count > 0);
	assert_int_equal(node->report_count, 2);
	assert_address(node->reports[0], NOWHERE, 1);
}

#if STAND_IN_STATS
TEST(a_multicast_that_leaves_clears_the_failure_count)
{
	struct node *node = device_node(0);

	node_initialize(node);
	assert_int_equal(send_data(node->rings[0], 1), -1);
	assert_int_equal(node->stats.continuous_sendmsg_failures, 1);
	RUN_UNTIL(node->report_count > 0);
	assert_int_equal(send_data(node->rings[0], 2), 0);
	assert_int_equal(node->stats.continuous_sendmsg_failures, 0);
}
#endif

int test_device_startup(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_node_is_reported_once_and_can_send_from_the_report),
		CASE(the_queues_follow_a_window_that_the_host_raises_unannounced),
		CASE(net_mtu_is_fitted_to_the_port_once_with_two_rings),
		CASE(ring_0_is_reported_first_although_it_has_no_device),
		CASE(an_absent_ring_1_is_reported_by_its_configured_address_until_it_has_one),
		CASE(nothing_reaches_the_host_until_ring_0_has_an_address),
#if STAND_IN_STATS
		CASE(a_multicast_that_leaves_clears_the_failure_count),
#endif
	};

	return cmocka_run_group_tests_name("device startup", tests, NULL, NULL);
}
