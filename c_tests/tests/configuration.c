/* SPDX-License-Identifier: BSD-3-Clause */

/* What initialize makes of a configuration, good or bad. */

#include "check.h"
#include "groups.h"

/* What a ring without a port must assume. */
#define ASSUMED_PORT_MTU 1024

static struct node *configured_node(void)
{
	struct node *node = node_new(7);

	node_add_ring(node, NOWHERE_NETWORK, NOWHERE);
	return node;
}

TEST(a_missing_address_is_fatal)
{
	struct node *node = configured_node();

	node->interfaces[0].bindnet.family = 0;
	assert_initialize_exits(node, "set bindnetaddr");
}

TEST(a_missing_group_is_fatal)
{
	struct node *node = configured_node();

	node->interfaces[0].mcast_addr.family = 0;
	assert_initialize_exits(node, "set mcastaddr");
}

TEST(broadcast_is_fatal)
{
	struct node *node = configured_node();

	node->interfaces[0].mcast_addr = address_parse("255.255.255.255", 0);
	assert_initialize_exits(node, "mcastaddr 255.255.255.255 is not a multicast address");
}

TEST(a_group_of_another_family_is_fatal)
{
	struct node *node = configured_node();

	node->interfaces[0].mcast_addr = address_parse("ff15::1", 0);
	assert_initialize_exits(node, "ff15::1 and this node's address " NOWHERE_NETWORK " must both");
}

TEST(port_zero_is_fatal)
{
	struct node *node = configured_node();

	node->interfaces[0].ip_port = 0;
	assert_initialize_exits(node, "mcastport is 0");
}

TEST(a_net_mtu_beyond_the_hosts_frames_is_fatal)
{
	struct node *node = configured_node();

	node->config.net_mtu = FRAME_SIZE_MAX + 1;
	assert_initialize_exits(node, "netmtu is out of range");
}

TEST(a_loop_that_refuses_the_descriptor_is_fatal)
{
	struct node *node = configured_node();

	loop_refuse_watches(true);
	assert_initialize_exits(node, "cannot take another file descriptor");
	loop_refuse_watches(false);
}

TEST(a_missing_device_is_logged_and_waited_for)
{
	struct node *node = node_without_device();

	RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	settle(node);
	assert_int_equal(node->report_count, 0);
	assert_int_equal(totemiba_ring_port_mtu(node->rings[0], 0), 0);
}

TEST(a_missing_address_is_logged_once_and_taken_when_it_appears)
{
	struct node *node = node_new(7);
	struct totem_ip_address address;

	node_add_ring(node, NOWHERE_NETWORK, NULL);
	node_initialize(node);
	RUN_UNTIL(log_count(LOG_ERR, "an address that matches " NOWHERE_NETWORK) > 0);
	assert_int_equal(totemiba_iface_get(node->rings[0], &address), -1);
	const char *configured = totemiba_iface_print(node->rings[0]);

	addresses_add(NOWHERE_NETWORK, NOWHERE);
	RUN_UNTIL(totemiba_iface_get(node->rings[0], &address) == 0);
	assert_address(address, NOWHERE, 7);
	assert_address(node->interfaces[0].boundto, NOWHERE, 7);
	assert_string_equal(totemiba_iface_print(node->rings[0]), NOWHERE);
	assert_string_equal(configured, NOWHERE_NETWORK);
	assert_int_equal(log_count(LOG_ERR, "an address that matches"), 1);
}

TEST(the_host_derives_a_node_id_that_is_not_configured)
{
	struct node *node = configured_node();
	struct totem_ip_address address;

	node->config.node_id = 0;
	node->config.clear_node_high_bit = 1;
	node_initialize(node);
	assert_int_equal(totemiba_iface_get(node->rings[0], &address), 0);
	assert_address(address, NOWHERE, (198 & 127) << 24 | 51 << 16 | 100 << 8 | 1);
}

TEST(an_ipv6_address_is_kept_whole)
{
	struct node *node = node_new(7);
	struct totem_ip_address address;

	node_add_ring(node, "2001:db8::", "2001:db8::1:2");
	node->interfaces[0].mcast_addr = address_parse("ff15::1", 0);
	node_initialize(node);
	assert_int_equal(totemiba_iface_get(node->rings[0], &address), 0);
	assert_address(address, "2001:db8::1:2", 7);
	assert_string_equal(totemiba_iface_print(node->rings[0]), "2001:db8::1:2");
}

TEST(net_mtu_is_lowered_until_a_recovery_frame_fits)
{
	struct node *node = node_without_device();

	assert_int_equal(node->config.net_mtu, ASSUMED_PORT_MTU - RECOVERY_HEADER_BYTES);
}

TEST(net_mtu_is_lowered_once_with_two_rings)
{
	struct node *node = configured_node();

	node_add_ring(node, ELSEWHERE_NETWORK, ELSEWHERE);
	node_initialize(node);
	assert_int_equal(node->config.net_mtu, ASSUMED_PORT_MTU - RECOVERY_HEADER_BYTES);
	assert_string_equal(totemiba_iface_print(node->rings[0]), NOWHERE);
	assert_string_equal(totemiba_iface_print(node->rings[1]), ELSEWHERE);
}

TEST(net_mtu_is_never_raised)
{
	struct node *node = configured_node();

	node->config.net_mtu = 500;
	node_initialize(node);
	assert_int_equal(node->config.net_mtu, 500);
	node->config.net_mtu = 400;
	totemiba_net_mtu_adjust(node->rings[0], &node->config);
	assert_int_equal(node->config.net_mtu, 400);
}

TEST(only_a_request_for_protection_draws_a_warning_and_only_one)
{
	node_without_device();
	assert_int_equal(log_count(LOG_WARNING, "asks for protection"), 0);

	struct node *node = configured_node();

	node_add_ring(node, ELSEWHERE_NETWORK, ELSEWHERE);
#if STAND_IN_MAJOR == 1
	node->config.secauth = 1;
#else
	node->config.crypto_hash_type = "sha1";
#endif
	node_initialize(node);
	assert_int_equal(log_count(LOG_WARNING, "asks for protection"), 1);
}

TEST(crypto_set_does_not_pretend_to_protect)
{
	void *ring = node_without_device()->rings[0];

#if STAND_IN_MAJOR == 1
	assert_int_equal(totemiba_crypto_set(ring, 0), -1);
	assert_int_equal(totemiba_crypto_set(ring, 1), -1);
#else
	assert_int_equal(totemiba_crypto_set(ring, "none", "none"), 0);
	assert_int_equal(totemiba_crypto_set(ring, "aes256", "none"), -1);
	assert_int_equal(totemiba_crypto_set(ring, "none", "sha1"), -1);
#endif
	assert_int_equal(log_count(LOG_ERR, "cannot be set while running"), 2);
}

int test_configuration(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_missing_address_is_fatal),
		CASE(a_missing_group_is_fatal),
		CASE(broadcast_is_fatal),
		CASE(a_group_of_another_family_is_fatal),
		CASE(port_zero_is_fatal),
		CASE(a_net_mtu_beyond_the_hosts_frames_is_fatal),
		CASE(a_loop_that_refuses_the_descriptor_is_fatal),
		CASE(a_missing_device_is_logged_and_waited_for),
		CASE(a_missing_address_is_logged_once_and_taken_when_it_appears),
		CASE(the_host_derives_a_node_id_that_is_not_configured),
		CASE(an_ipv6_address_is_kept_whole),
		CASE(net_mtu_is_lowered_until_a_recovery_frame_fits),
		CASE(net_mtu_is_lowered_once_with_two_rings),
		CASE(net_mtu_is_never_raised),
		CASE(only_a_request_for_protection_draws_a_warning_and_only_one),
		CASE(crypto_set_does_not_pretend_to_protect),
	};

	return cmocka_run_group_tests_name("configuration", tests, NULL, NULL);
}
