/* SPDX-License-Identifier: BSD-3-Clause */

/* How a ring waits. libqb spins through the last millisecond of each of its timers. */

#include "check.h"
#include "groups.h"

TEST(a_ring_retries_without_the_hosts_timers)
{
	struct node *node = node_new(1);

	node_add_ring(node, NOWHERE_NETWORK, NULL);
	node_initialize(node);
	RUN_UNTIL(addresses_lookup_count() > 1);
	/* Only a retry asks for the address again. */
	while (addresses_lookup_count() < 5) {
		assert_int_equal(loop_timer_count(), 0);
		loop_turn(WAIT_LIMIT_S * 1000);
	}
}

int test_timers(void)
{
	const struct CMUnitTest tests[] = {
		CASE(a_ring_retries_without_the_hosts_timers),
	};

	return cmocka_run_group_tests_name("timers", tests, NULL, NULL);
}
