/* SPDX-License-Identifier: BSD-3-Clause */

/* The library's side of RDMA beside knet, with no device. The lab tests corosync 3's glue. */

#include "check.h"
#include "groups.h"

static void *ring;
static bool is_watched;
static int statistics;

static int watch(void *glue __attribute__((unused)), int fd __attribute__((unused)))
{
	is_watched = true;
	return 0;
}

static void unwatch(void *glue __attribute__((unused)), int fd __attribute__((unused)))
{
	is_watched = false;
}

static int start_timer(void *glue __attribute__((unused)), unsigned int ms __attribute__((unused)))
{
	return 0;
}

static void cancel_timer(void *glue __attribute__((unused)))
{
}

static void log_line(void *glue __attribute__((unused)), int level, const char *text)
{
	log_record(level, text);
}

static size_t nodelist(void *glue __attribute__((unused)), unsigned int link,
		       struct totem_ip_address *nodes, size_t room __attribute__((unused)))
{
	nodes[0] = address_parse(NOWHERE, 1);
	nodes[1] = address_parse(NOWHERE_PEER, 2);
	return link == 1 ? 2 : 0;
}

static unsigned int token_timeout_ms(void *glue __attribute__((unused)))
{
	return 3000;
}

/* Stands for every service that a ring without a port must not call. */
static void never(void)
{
	fail_msg("the ring has interfered with knet");
}

/* As corosync does, these read the statistic that they are told of. */
static void stat_add(const char *name)
{
	assert_int_equal(totemiba_ring_stat(ring, name, &(uint64_t){ 0 }), 0);
	statistics++;
}

static void stat_remove(const char *name)
{
	assert_int_equal(totemiba_ring_stat(ring, name, &(uint64_t){ 0 }), 0);
	statistics--;
}

static const struct totemiba_host host = {
	.watch = watch,
	.unwatch = unwatch,
	.start_timer = start_timer,
	.cancel_timer = cancel_timer,
	.log = log_line,
	.local_address = (void *)never,
	.nodelist = nodelist,
	.token_timeout_ms = token_timeout_ms,
	.deliver = (void *)never,
	.iface_change = (void *)never,
	.target_set_completed = (void *)never,
};
static const struct totemiba_knet_host knet = { (void *)never, stat_add, stat_remove };
static const struct totemiba_config usual = {
	.host_major = 3,
	.ring_count = 1,
	.frame_size_max = 65536,
	.processor_count_max = 384,
	.window_size = 50,
	.max_messages = 17,
};

/* Reloads with this one setting, if any, and lets the loop apply it. */
static bool reload(const char *key, const char *value, const char *mcastaddr)
{
	const struct totemiba_knet_link links[] = { { 5405, NULL }, { 5406, mcastaddr } };
	const struct totemiba_setting setting = { key, value };
	struct totemiba_config totem = usual;
	const struct totemiba_knet_config config = { &totem, 1, NULL, links, 2 };

	totem.settings = &setting;
	totem.setting_count = key != NULL;
	bool wants_rdma = totemiba_beside_configure(ring, &config);

	for (int turn = 0; turn < 2; turn++)
		totemiba_ring_readable(ring);
	return wants_rdma;
}

static void assert_knet_carries_everything(void)
{
	static const uint8_t message[64] = { 0x70, 0xC0, 3 };

	for (unsigned int length = 0; length <= sizeof(message); length++) {
		assert_false(totemiba_beside_token_send(ring, message, length));
		assert_false(totemiba_beside_mcast_flush_send(ring, message, length));
		assert_false(totemiba_beside_mcast_noflush_send(ring, message, length));
		assert_true(totemiba_beside_admit(ring, message, length));
	}
}

static uint64_t statistic(const char *name)
{
	uint64_t value;

	assert_int_equal(totemiba_ring_stat(ring, name, &value), 0);
	return value;
}

TEST(without_iba_link_nothing_is_opened_or_logged)
{
	ring = totemiba_beside_open_v1(&usual, &host, &knet, NULL);
	assert_false(reload(NULL, NULL, NULL));
	assert_false(reload("iba_mtu", "1024", NULL));
	assert_false(reload("ip_dscp", "corosync's own business", NULL));
	assert_knet_carries_everything();
	assert_true(check_is_at_baseline());
	assert_int_equal(is_watched + statistics + check_socket_count() + log_count(LOG_ERR, ""), 0);
	assert_int_equal(totemiba_finalize(ring), 0);
}

TEST(a_wrong_value_is_one_line_and_the_reason_in_the_statistics)
{
	ring = totemiba_beside_open_v1(&usual, &host, &knet, NULL);
	assert_false(reload("iba_link", "0", NULL));
	assert_int_equal(log_count(LOG_ERR, "this node has no ring0_addr"), 1);
	assert_false(reload("iba_link", "1", "group.example"));
	assert_int_equal(log_count(LOG_ERR, "mcastaddr is \"group.example\""), 1);
	assert_int_equal(log_count(LOG_ERR, ""), 2);
	assert_int_equal(statistic("carrier.reason"), 1);
	assert_knet_carries_everything();
	assert_false(reload(NULL, NULL, NULL));
	assert_int_equal(statistics + check_socket_count(), 0);
	assert_int_equal(totemiba_finalize(ring), 0);
}

TEST(reloads_open_and_close_rdma_and_leave_nothing_behind)
{
	ring = totemiba_beside_open_v1(&usual, &host, &knet, NULL);
	for (int round = 1; round <= 3; round++) {
		assert_true(reload("iba_link", "1", NULL));
		assert_true(reload("iba_link", "1", NULL));
		assert_int_equal(log_count(LOG_ERR, "no interface has an address"), round);
		assert_int_equal(statistic("carrier.reason"), 2);
		assert_int_equal(statistic("node2.link1.reachable"), 0);
		assert_int_equal(check_socket_count(), 1);
		assert_knet_carries_everything();
		assert_false(reload(NULL, NULL, NULL));
		assert_int_equal(statistics + check_socket_count(), 0);
	}
	assert_int_equal(totemiba_finalize(ring), 0);
	assert_false(reload("iba_link", "1", NULL));
	assert_false(is_watched);
	RUN_UNTIL(check_is_at_baseline());
}

TEST(a_missing_argument_leaves_everything_to_knet)
{
	assert_null(totemiba_beside_open_v1(&usual, &host, NULL, NULL));
	ring = totemiba_beside_open_v1(&usual, &host, &(struct totemiba_knet_host){ 0 }, NULL);
	assert_null(ring);
	assert_false(reload("iba_link", "1", NULL));
	assert_knet_carries_everything();
}

int test_beside_knet(void)
{
	const struct CMUnitTest tests[] = {
		CASE(without_iba_link_nothing_is_opened_or_logged),
		CASE(a_wrong_value_is_one_line_and_the_reason_in_the_statistics),
		CASE(reloads_open_and_close_rdma_and_leave_nothing_behind),
		CASE(a_missing_argument_leaves_everything_to_knet),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
