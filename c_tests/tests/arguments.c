/* SPDX-License-Identifier: BSD-3-Clause */

/* Null, oversize and meaningless arguments to the transport table, and the host's buffers. */

#include <limits.h>

#include "check.h"
#include "groups.h"

static const send_fn sends[] = {
	totemiba_token_send,
	totemiba_mcast_flush_send,
	totemiba_mcast_noflush_send,
};
#define SEND_COUNT (sizeof(sends) / sizeof(sends[0]))

TEST(a_null_context_is_refused)
{
	struct totem_ip_address address = address_parse(NOWHERE, 1);
	struct totem_config config = { .net_mtu = CONFIGURED_NET_MTU };

	assert_int_equal(send_token(NULL, 1), -1);
	assert_int_equal(send_data(NULL, 1), -1);
	assert_int_equal(send_batched(NULL, 1), -1);
	assert_int_equal(totemiba_send_flush(NULL), -1);
	assert_int_equal(totemiba_recv_flush(NULL), -1);
	assert_int_equal(totemiba_iface_check(NULL), -1);
	assert_int_equal(totemiba_processor_count_set(NULL, 1), -1);
	assert_int_equal(totemiba_token_target_set(NULL, &address), -1);
	assert_int_equal(totemiba_iface_get(NULL, &address), -1);
	assert_int_equal(totemiba_finalize(NULL), -1);
	assert_string_equal(totemiba_iface_print(NULL), "");
	/* The host would retry -1 for ever. */
	assert_int_equal(totemiba_recv_mcast_empty(NULL), 0);
#if STAND_IN_MAJOR == 1
	assert_int_equal(totemiba_crypto_set(NULL, 0), -1);
#else
	assert_int_equal(totemiba_crypto_set(NULL, "none", "none"), -1);
#endif
	totemiba_net_mtu_adjust(NULL, &config);
	assert_int_equal(config.net_mtu, CONFIGURED_NET_MTU);
	assert_address(address, NOWHERE, 1);
}

#define assert_initialize_refuses(node, field, value) \
	do { \
		struct initialize_arguments arguments = node_arguments(node, 0); \
		arguments.field = value; \
		assert_int_equal(initialize_with(arguments), -1); \
	} while (0)

TEST(initialize_refuses_a_missing_argument_and_starts_nothing)
{
	struct node *node = node_new(1);

	node_add_ring(node, NOWHERE_NETWORK, NOWHERE);
	assert_initialize_refuses(node, ring, NULL);
	assert_initialize_refuses(node, config, NULL);
	assert_initialize_refuses(node, deliver, NULL);
	assert_initialize_refuses(node, iface_change, NULL);
	assert_initialize_refuses(node, target_set_completed, NULL);
	assert_initialize_refuses(node, ring_number, -1);
	assert_initialize_refuses(node, ring_number, 1);
	assert_null(node->rings[0]);
	assert_int_equal(loop_watch_count() + loop_timer_count(), 0);
}

TEST(a_null_or_oversize_message_is_refused_unread)
{
	struct node *node = node_without_device();
	const char one_byte = DATA;

	node_target(node, NOWHERE);
	for (size_t i = 0; i < SEND_COUNT; i++) {
		assert_int_equal(sends[i](node->rings[0], NULL, FRAME_USUAL_BYTES), -1);
		assert_int_equal(sends[i](node->rings[0], &one_byte, MEMBERSHIP_MAX_BYTES + 1), -1);
		assert_int_equal(sends[i](node->rings[0], &one_byte, UINT_MAX), -1);
	}
	settle(node);
	assert_deliveries(node, "");
}

TEST(only_a_membership_message_may_exceed_the_hosts_frames)
{
	struct node *node = node_without_device();
	struct frame data = { DATA, 1, FRAME_SIZE_MAX + 1 }, join = { JOIN, 2, MEMBERSHIP_MAX_BYTES };

	frame_send(totemiba_mcast_flush_send, node->rings[0], data);
	frame_send(totemiba_mcast_flush_send, node->rings[0], join);
	settle(node);
	assert_deliveries(node, "2");
}

/* A host repeats its last token even before it has had one. */
TEST(an_empty_message_is_accepted_and_goes_nowhere)
{
	struct node *node = node_without_device();

	node_target(node, NOWHERE);
	for (size_t i = 0; i < SEND_COUNT; i++)
		assert_int_equal(sends[i](node->rings[0], "", 0), 0);
	settle(node);
	assert_deliveries(node, "");
}

TEST(a_target_that_is_no_address_is_refused)
{
	struct node *node = node_without_device();
	struct totem_ip_address no_family = { .nodeid = 2 };

	assert_int_equal(totemiba_token_target_set(node->rings[0], NULL), -1);
	assert_int_equal(totemiba_token_target_set(node->rings[0], &no_family), -1);
	assert_int_equal(node->targets_set, 0);
}

TEST(other_bad_arguments_leave_the_ring_working)
{
	struct node *node = node_without_device();
	void *ring = node->rings[0];

	totemiba_net_mtu_adjust(ring, NULL);
	assert_int_equal(totemiba_iface_get(ring, NULL), -1);
	assert_int_equal(totemiba_processor_count_set(ring, -1), -1);
	assert_int_equal(totemiba_processor_count_set(ring, INT_MAX), 0);
#if STAND_IN_MAJOR == 2
	assert_int_equal(totemiba_crypto_set(ring, NULL, "none"), -1);
	assert_int_equal(totemiba_crypto_set(ring, "none", NULL), -1);
#endif
	send_data(ring, 1);
	settle(node);
	assert_deliveries(node, "1");
}

TEST(thousands_of_buffers_each_hold_a_wrapped_frame)
{
	enum { COUNT = 2000, BYTES = FRAME_SIZE_MAX + DATA_HEADER_BYTES };
	uint8_t *buffers[COUNT];

	for (int i = 0; i < COUNT; i++) {
		buffers[i] = totemiba_buffer_alloc();
		assert_non_null(buffers[i]);
		memset(buffers[i], i, BYTES);
	}
	for (int i = 0; i < COUNT; i++) {
		assert_int_equal(buffers[i][0], (uint8_t)i);
		assert_int_equal(buffers[i][BYTES - 1], (uint8_t)i);
		totemiba_buffer_release(buffers[i]);
	}
	totemiba_buffer_release(NULL);
}

int test_arguments(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_null_context_is_refused),
		CASE(initialize_refuses_a_missing_argument_and_starts_nothing),
		CASE(a_null_or_oversize_message_is_refused_unread),
		CASE(only_a_membership_message_may_exceed_the_hosts_frames),
		CASE(an_empty_message_is_accepted_and_goes_nowhere),
		CASE(a_target_that_is_no_address_is_refused),
		CASE(other_bad_arguments_leave_the_ring_working),
		CASE(thousands_of_buffers_each_hold_a_wrapped_frame),
	};

	return cmocka_run_group_tests_name("arguments", tests, NULL, NULL);
}
