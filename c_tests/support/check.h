/* SPDX-License-Identifier: BSD-3-Clause */

/* What every test file needs: cmocka, the stand-in host, and ways to wait and to compare. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

#include "addresses.h"
#include "log.h"
#include "loop.h"
#include "node.h"

#include <totemiba_ffi.h>

#define WAIT_LIMIT_S 60

#define TEST(name) static void name(void **state __attribute__((unused)))

/* After each test its nodes are finalized, and must leave no timer, descriptor, thread or socket. */
#define CASE(name) cmocka_unit_test_setup_teardown(name, check_set_up, check_tear_down)

int check_set_up(void **state);
int check_tear_down(void **state);

/* Where the rings have their status sockets. */
extern char check_run_directory[];
void check_make_run_directory(void);
int check_socket_count(void);

/* Takes the process's present descriptors and threads as those that a test may leave. */
void check_note_baseline(void);
bool check_is_at_baseline(void);

/* Runs the loop until the condition holds. */
#define RUN_UNTIL(condition) \
	for (time_t limit = time(NULL) + WAIT_LIMIT_S; !(condition); loop_turn(5)) \
		if (time(NULL) > limit) \
			fail_msg("gave up waiting for %s", #condition)

bool has_delivered(const struct node *node, uint32_t id);

/* Lets all that the node has sent itself arrive, by waiting for a frame sent after it. */
void settle(struct node *node);

/* The ids of all frames so far, as in "1 (2 3) 4", where 2 and 3 came from inside 1. */
const char *deliveries(const struct node *node);

#define assert_deliveries(node, expected) assert_string_equal(deliveries(node), expected)

#define assert_address(actual, text, id) \
	do { \
		struct totem_ip_address expected = address_parse(text, id); \
		assert_memory_equal(&(actual), &expected, sizeof(expected)); \
	} while (0)

/* Initializes the node in a child process, which must log `reason` and exit. */
void assert_initialize_exits(struct node *node, const char *reason);
