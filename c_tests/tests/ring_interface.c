/* SPDX-License-Identifier: BSD-3-Clause */

/* The totemiba_ring_* functions, called as glue would call them, for a corosync 3 host. */

#include <limits.h>
#include <poll.h>

#include "check.h"
#include "groups.h"

#define NODE_ID 5

static struct record {
	int fd;
	bool timer_pending;
	int deliveries;
	struct totem_ip_address from;
	int targets_set;
	struct totem_ip_address nodelist[1];
	size_t node_count;
} record;

static int watch(void *glue, int fd)
{
	((struct record *)glue)->fd = fd;
	return 0;
}

static void unwatch(void *glue, int fd)
{
	assert_int_equal(((struct record *)glue)->fd, fd);
	record.fd = -1;
}

static int start_timer(void *glue, unsigned int ms)
{
	(void)ms;
	assert_false(((struct record *)glue)->timer_pending);
	record.timer_pending = true;
	return 0;
}

static void cancel_timer(void *glue)
{
	assert_true(((struct record *)glue)->timer_pending);
	record.timer_pending = false;
}

static void log_line(void *glue, int level, const char *text)
{
	assert_ptr_equal(glue, &record);
	assert_in_range(strlen(text), 1, 1023);
	log_record(level, text);
}

static int local_address(void *glue, struct totem_ip_address *address)
{
	assert_ptr_equal(glue, &record);
	*address = address_parse(NOWHERE, NODE_ID);
	return 0;
}

static size_t nodelist(void *glue, unsigned int link, struct totem_ip_address *nodes, size_t room)
{
	assert_ptr_equal(glue, &record);
	assert_true(link <= 1 && room >= record.node_count);
	memcpy(nodes, record.nodelist, record.node_count * sizeof(*nodes));
	return record.node_count;
}

static unsigned int token_timeout_ms(void *glue)
{
	assert_ptr_equal(glue, &record);
	return 3000;
}

static void deliver(void *glue, const void *message, unsigned int length,
		    const struct totem_ip_address *from)
{
	frame_read(message, length);
	((struct record *)glue)->deliveries++;
	record.from = *from;
}

static void iface_change(void *glue, const struct totem_ip_address *address)
{
	(void)glue;
	fail_msg("node %u was reported without a fabric", address->nodeid);
}

static void target_set_completed(void *glue)
{
	((struct record *)glue)->targets_set++;
}

static const struct totemiba_host services = {
	watch, unwatch, start_timer, cancel_timer, log_line, local_address,
	nodelist, token_timeout_ms, deliver, iface_change, target_set_completed,
};

static struct totemiba_config good_config(void)
{
	static struct totem_ip_address bindnet, group;

	bindnet = address_parse(NOWHERE, NODE_ID);
	group = address_parse(GROUP, 0);
	return (struct totemiba_config){
		.host_major = 3,
		.ring_count = 1,
		.bindnet = &bindnet,
		.group = &group,
		.port = 5405,
		.net_mtu = 600,
		.frame_size_max = 65536,
		.processor_count_max = PROCESSOR_COUNT_MAX,
		.window_size = 50,
		.max_messages = 17,
	};
}

static void *open_with(struct totemiba_config config)
{
	record = (struct record){ .fd = -1 };
	return totemiba_ring_open_v1(&config, &services, &record);
}

static void *open_with_setting(const char *key, const char *value)
{
	struct totemiba_setting setting = { key, value };
	struct totemiba_config config = good_config();

	config.settings = &setting;
	config.setting_count = 1;
	return open_with(config);
}

static void close_ring(void *ring)
{
	assert_int_equal(totemiba_finalize(ring), 0);
	assert_int_equal(record.fd, -1);
	assert_false(record.timer_pending);
}

static void fire_timer(void *ring)
{
	assert_true(record.timer_pending);
	record.timer_pending = false;
	totemiba_ring_timer(ring);
}

TEST(ring_functions_refuse_a_null_context)
{
	struct totemiba_config config = good_config();

	totemiba_ring_readable(NULL);
	totemiba_ring_timer(NULL);
	assert_null(totemiba_ring_glue(NULL));
	assert_int_equal(totemiba_ring_net_mtu(NULL), UINT_MAX);
	assert_int_equal(totemiba_ring_port_mtu(NULL, 0), 0);
	assert_int_equal(totemiba_ring_crypto_set(NULL, false), -1);
	assert_false(totemiba_ring_reaches(NULL, 2, 0));
	assert_int_equal(totemiba_ring_datagram_limit(NULL, 2, 0), 0);
	assert_null(totemiba_ring_stat_name(NULL, 0));
	assert_int_equal(totemiba_ring_stat(NULL, "migrations", &(uint64_t){ 0 }), -1);
	totemiba_ring_stats_clear(NULL);
	assert_int_equal(totemiba_ring_check_reload(NULL, &config), -1);
	assert_int_equal(totemiba_ring_reconfigure(NULL, &config), -1);
	assert_int_equal(totemiba_ring_resize(NULL, 50, 17), -1);
	assert_int_equal(totemiba_ring_target_node(NULL, 2), -1);
}

TEST(open_needs_a_configuration_and_every_service)
{
	struct totemiba_config config = good_config();

	assert_null(totemiba_ring_open_v1(NULL, &services, &record));
	assert_null(totemiba_ring_open_v1(&config, NULL, &record));
	for (size_t offset = 0; offset < sizeof(services); offset += sizeof(services.watch)) {
		struct totemiba_host lacking = services;

		memset((char *)&lacking + offset, 0, sizeof(services.watch));
		assert_null(totemiba_ring_open_v1(&config, &lacking, &record));
	}
}

#define assert_open_refuses(field, value, reason) \
	do { \
		struct totemiba_config config = good_config(); \
		config.field = value; \
		assert_null(open_with(config)); \
		assert_int_equal(log_count(LOG_ERR, reason), 1); \
		assert_true(record.fd == -1 && !record.timer_pending); \
	} while (0)

TEST(open_says_why_a_configuration_cannot_work)
{
	assert_open_refuses(host_major, 4, "corosync 4 is not supported");
	assert_open_refuses(bindnet, NULL, "this node has no address");
	assert_open_refuses(group, NULL, "there is no multicast group");
	assert_open_refuses(net_mtu, UINT_MAX, "netmtu is out of range");
}

TEST(extreme_windows_are_survived)
{
	const unsigned int extremes[] = { 0, UINT_MAX };

	for (int i = 0; i < 2; i++) {
		struct totemiba_config config = good_config();

		config.window_size = config.max_messages = extremes[i];
		void *ring = open_with(config);

		assert_int_equal(totemiba_ring_resize(ring, extremes[1 - i], extremes[1 - i]), 0);
		send_data(ring, 1);
		fire_timer(ring);
		assert_int_equal(record.deliveries, 1);
		close_ring(ring);
	}
}

TEST(settings_are_checked)
{
	char long_key[5000] = { 0 };

	assert_null(open_with_setting("iba_pin_broadcast", "maybe"));
	assert_int_equal(log_count(LOG_ERR, "is \"maybe\", but must be yes or no"), 1);
	assert_null(open_with_setting(NULL, NULL));
	assert_null(open_with_setting("iba_\xFF%n", "yes"));
	assert_null(open_with_setting(memset(long_key, 'k', sizeof(long_key) - 1), "yes"));
	assert_int_equal(log_count(LOG_ERR, "there is no setting"), 3);
	close_ring(open_with_setting("iba_pin_broadcast", "yes"));
}

TEST(an_open_ring_answers_for_itself)
{
	void *ring = open_with(good_config());

	assert_ptr_equal(totemiba_ring_glue(ring), &record);
	assert_int_equal(totemiba_ring_net_mtu(ring), good_config().net_mtu);
	assert_int_equal(totemiba_ring_port_mtu(ring, 0), 0);
	assert_int_equal(totemiba_ring_port_mtu(ring, UINT_MAX), 0);
	assert_false(totemiba_ring_reaches(ring, NODE_ID, 0));
	assert_false(totemiba_ring_reaches(ring, NODE_ID, UINT_MAX));
	assert_int_equal(totemiba_ring_datagram_limit(ring, NODE_ID, UINT_MAX), 0);
	assert_int_equal(totemiba_ring_crypto_set(ring, false), 0);
	assert_int_equal(totemiba_ring_crypto_set(ring, true), -1);
	close_ring(ring);
	assert_int_equal(totemiba_ring_crypto_set(ring, false), -1);
}

TEST(the_timer_and_the_descriptor_each_drive_the_ring)
{
	void *ring = open_with(good_config());
	struct pollfd watched = { record.fd, POLLIN, 0 };

	send_data(ring, 1);
	fire_timer(ring);
	assert_int_equal(record.deliveries, 1);
	assert_address(record.from, NOWHERE, 0);

	send_data(ring, 2);
	assert_int_equal(poll(&watched, 1, WAIT_LIMIT_S * 1000), 1);
	totemiba_ring_readable(ring);
	assert_int_equal(record.deliveries, 2);
	close_ring(ring);
}

TEST(a_reload_may_change_only_what_is_read_while_running)
{
	struct totemiba_setting setting = { "iba_mtu", "1024" };
	struct totemiba_config config = good_config();
	void *ring = open_with(config);

	assert_int_equal(totemiba_ring_check_reload(ring, NULL), -1);
	assert_int_equal(totemiba_ring_reconfigure(ring, &config), 0);
	config.max_messages = config.window_size = 100;
	assert_int_equal(totemiba_ring_check_reload(ring, &config), 0);
	assert_int_equal(totemiba_ring_reconfigure(ring, NULL), -1);
	assert_int_equal(totemiba_ring_reconfigure(ring, &config), 0);

	config.port++;
	config.settings = &setting;
	config.setting_count = 1;
	assert_int_equal(totemiba_ring_check_reload(ring, &config), -1);
	assert_int_equal(log_count(LOG_ERR, "mcastport; iba_mtu: undo that"), 1);

	config = good_config();
	close_ring(ring);
	assert_int_equal(totemiba_ring_check_reload(ring, &config), -1);
	assert_int_equal(totemiba_ring_reconfigure(ring, &config), -1);
}

TEST(a_target_is_named_by_its_node_id)
{
	struct totem_ip_address peer = address_parse(NOWHERE_PEER, 2);
	void *ring = open_with(good_config());

	assert_int_equal(totemiba_ring_target_node(ring, 2), -1);
	assert_int_equal(log_count(LOG_ERR, "node 2 cannot be sent the token"), 1);
	assert_int_equal(send_token(ring, 1), -1);

	record.nodelist[record.node_count++] = peer;
	assert_int_equal(totemiba_ring_target_node(ring, 2), 0);
	assert_int_equal(totemiba_ring_target_node(ring, NODE_ID), 0);
	assert_int_equal(record.targets_set, 3);
	assert_int_equal(send_token(ring, 2), 0);
	fire_timer(ring);
	assert_int_equal(record.deliveries, 1);
	close_ring(ring);
}

int test_ring_interface(void)
{
	const struct CMUnitTest tests[] = {
		CASE(ring_functions_refuse_a_null_context),
		CASE(open_needs_a_configuration_and_every_service),
		CASE(open_says_why_a_configuration_cannot_work),
		CASE(extreme_windows_are_survived),
		CASE(settings_are_checked),
		CASE(an_open_ring_answers_for_itself),
		CASE(the_timer_and_the_descriptor_each_drive_the_ring),
		CASE(a_reload_may_change_only_what_is_read_while_running),
		CASE(a_target_is_named_by_its_node_id),
	};

	return cmocka_run_group_tests_name("ring interface", tests, NULL, NULL);
}
