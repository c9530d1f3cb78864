/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks of corosync 3's configuration that need no ring. The lab tests their glue. */

#include "check.h"
#include "groups.h"

static const struct totemiba_setting keys[] = {
	{ "totem.knet_mtu", "1000" },
	{ "totem.config_version", NULL },
	{ "totem.IBA_MTU", "1024" },
	{ "totem.netmtu", "1500" },
};
static const struct totemiba_file shorter = { keys, 2 }, longer = { keys, 4 };

static const struct totemiba_config usual = {
	.host_major = 3,
	.ring_count = 1,
	.port = 5405,
	.frame_size_max = 65536,
	.processor_count_max = 384,
};

TEST(a_file_is_checked_against_the_running_one)
{
	assert_int_equal(totemiba_file_check(NULL, NULL, log_record), -1);
	assert_int_equal(totemiba_file_check(&longer, NULL, log_record), 0);
	assert_int_equal(totemiba_file_check(&longer, &longer, log_record), 0);
	assert_int_equal(totemiba_file_check(&longer, &shorter, NULL), -1);
	assert_int_equal(totemiba_file_check(&longer, &shorter, log_record), -1);
	assert_int_equal(log_count(LOG_ERR, "a reload cannot change netmtu"), 1);
}

TEST(a_key_without_effect_draws_one_warning)
{
	totemiba_file_warn(NULL, NULL, false, log_record);
	totemiba_file_warn(&shorter, NULL, true, log_record);
	assert_int_equal(log_count(LOG_WARNING, "has no effect"), 0);
	totemiba_file_warn(&shorter, NULL, false, log_record);
	totemiba_file_warn(&longer, &shorter, false, log_record);
	assert_int_equal(log_count(LOG_WARNING, "\"knet_mtu\" in the totem section"), 1);
	assert_int_equal(log_count(LOG_WARNING, "write it as iba_mtu"), 1);
}

TEST(a_derived_group_completes_a_configuration)
{
	struct totem_ip_address own = address_parse(NOWHERE, 1), group = { 0 };
	struct totemiba_config config = usual;

	config.bindnet = &own;
	config.group = &group;
	assert_int_equal(totemiba_ring_test(NULL, log_record), -1);
	totemiba_derive_group(NULL, 0, false, &group);
	totemiba_derive_group("cluster1", 0, false, NULL);
	assert_int_equal(totemiba_ring_test(&config, log_record), -1);
	assert_int_equal(log_count(LOG_ERR, "there is no multicast group"), 1);

	totemiba_derive_group("cluster1", 1, false, &group);
	assert_address(group, "239.192.104.3", 0);
	assert_int_equal(totemiba_ring_test(&config, log_record), 0);
}

TEST(beside_knet_a_link_without_this_node_is_reported)
{
	const struct totemiba_knet_link links[] = { { 5405, NULL }, { 5406, NULL } };
	const struct totemiba_setting setting = { "iba_link", "1" };
	struct totem_ip_address own[2] = { { 0 }, address_parse(NOWHERE, 1) };
	struct totemiba_config totem = usual;
	const struct totemiba_knet_config config = { &totem, 1, NULL, links, 2 };

	totem.settings = &setting;
	totem.setting_count = 1;
	totemiba_beside_test(NULL, own, log_record);
	totemiba_beside_test(&config, own, log_record);
	assert_int_equal(log_count(LOG_ERR, "knet carries the ring"), 0);
	own[1].family = 0;
	totemiba_beside_test(&config, own, log_record);
	totemiba_beside_test(&config, NULL, log_record);
	assert_int_equal(log_count(LOG_ERR, "this node has no ring1_addr"), 2);
}

int test_validation(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_file_is_checked_against_the_running_one),
		CASE(a_key_without_effect_draws_one_warning),
		CASE(a_derived_group_completes_a_configuration),
		CASE(beside_knet_a_link_without_this_node_is_reported),
	};

	return cmocka_run_group_tests_name("validation", tests, NULL, NULL);
}
