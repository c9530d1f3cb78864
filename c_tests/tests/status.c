/* SPDX-License-Identifier: BSD-3-Clause */

/* The status socket, and the statistics that corosync 3 shows. */

#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "check.h"
#include "groups.h"

static struct sockaddr_un socket_address(const char *name)
{
	struct sockaddr_un address = { AF_UNIX, "" };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", check_run_directory, name);
	return address;
}

static struct sockaddr_un the_only_socket(void)
{
	struct sockaddr_un address = socket_address("*.sock");
	glob_t found;

	assert_int_equal(glob(address.sun_path, 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	strcpy(address.sun_path, found.gl_pathv[0]);
	globfree(&found);
	return address;
}

static int call(void)
{
	struct sockaddr_un address = the_only_socket();
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static void assert_answered(int fd)
{
	char line[8192] = "";

	RUN_UNTIL(poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, 0) == 1);
	assert_true(read(fd, line, sizeof(line) - 1) > 0);
	assert_non_null(strstr(line, geteuid() == 0 ? "\"state\":\"down\"" : "only root may"));
	assert_string_equal(strchr(line, '\n') - 1, "}\n");
	close(fd);
}

TEST(the_socket_is_its_owners_alone_whatever_the_umask)
{
	mode_t before = umask(0);
	struct stat status;

	node_without_device();
	umask(before);
	struct sockaddr_un address = the_only_socket();

	assert_int_equal(stat(address.sun_path, &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
}

TEST(every_caller_is_answered_even_behind_those_that_hang_up_or_never_read)
{
	enum { CALLERS = 30 };
	struct node *node = node_without_device();
	int callers[CALLERS];

	RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	for (int i = 0; i < CALLERS; i++) {
		close(call());
		callers[i] = call();
	}
	/* These turns do not wait, so it is not a retry that brings the loop back. */
	for (int i = 0; i < 2 * CALLERS; i++)
		loop_turn(0);
	assert_int_equal(poll(&(struct pollfd){ callers[CALLERS - 1], POLLRDHUP, 0 }, 1, 0), 1);
	for (int i = CALLERS - 1; i >= 0; i--)
		assert_answered(callers[i]);
	settle(node);
}

TEST(a_start_removes_a_dead_daemons_socket_and_no_living_ones)
{
	struct sockaddr_un dead = socket_address("1-0.sock");
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	assert_int_equal(bind(fd, (struct sockaddr *)&dead, sizeof(dead)), 0);
	close(fd);
	struct node *first = node_without_device();

	assert_int_equal(access(dead.sun_path, F_OK), -1);
	node_without_device();
	assert_int_equal(check_socket_count(), 2);
	assert_int_equal(totemiba_finalize(first->rings[0]), 0);
	assert_answered(call());
}

TEST(a_ring_runs_without_its_socket)
{
	setenv("TOTEMIBA_RUN_DIR", "/dev/null/totemiba", 1);
	struct node *node = node_without_device();

	assert_int_equal(log_count(LOG_WARNING, "cannot make a socket in /dev/null/totemiba"), 1);
	settle(node);
}

static uint64_t statistic(void *ring, const char *name)
{
	uint64_t value = UINT64_MAX;

	assert_int_equal(totemiba_ring_stat(ring, name, &value), 0);
	return value;
}

TEST(statistics_are_listed_counted_and_cleared)
{
	void *ring = node_without_device()->rings[0];
	uint64_t untouched = 7;
	unsigned int count = 0;

	for (const char *name; (name = totemiba_ring_stat_name(ring, count)) != NULL; count++)
		assert_int_equal(statistic(ring, name), 0);
	assert_true(count > 20);

	send_data(ring, 1);
	send_data(ring, 2);
	assert_int_equal(statistic(ring, "link0.drops.no_route"), 2);
	totemiba_ring_stats_clear(ring);
	send_data(ring, 3);
	assert_int_equal(statistic(ring, "link0.drops.no_route"), 1);

	assert_int_equal(totemiba_ring_stat(ring, "link1.mtu", &untouched), -1);
	assert_int_equal(totemiba_ring_stat(ring, NULL, &untouched), -1);
	assert_int_equal(totemiba_ring_stat(ring, "migrations", NULL), -1);
	assert_int_equal(totemiba_finalize(ring), 0);
	assert_int_equal(totemiba_ring_stat(ring, "migrations", &untouched), -1);
	assert_int_equal(untouched, 7);
}

static void *watched_ring;
static char changes[1024];

/* Corosync reads a key while it adds or removes it, if a client tracks the key. */
static void note_change(const char *sign, const char *name)
{
	size_t used = strlen(changes);

	assert_int_equal(statistic(watched_ring, name), 0);
	if (strstr(name, ".datagram_limit") != NULL)
		snprintf(changes + used, sizeof(changes) - used, "%s%s ", sign, name);
}

static void note_added(const char *name)
{
	note_change("+", name);
}

static void note_removed(const char *name)
{
	note_change("-", name);
}

static const char *peer_changes(void)
{
	changes[0] = '\0';
	totemiba_ring_peer_stats_update(watched_ring, note_added, note_removed);
	return changes;
}

TEST(the_peers_statistics_follow_the_nodelist)
{
	struct node *node = node_without_device();
	struct totem_interface *interface = &node->interfaces[0];
	uint64_t value;

	watched_ring = node->rings[0];
	interface->member_list[0] = address_parse(NOWHERE, 1);
	interface->member_list[1] = address_parse(NOWHERE_PEER, 2);
	interface->member_count = 2;
	totemiba_ring_peer_stats_update(NULL, note_added, note_removed);
	totemiba_ring_peer_stats_update(watched_ring, note_added, NULL);
	assert_string_equal(peer_changes(), "+node2.link0.datagram_limit ");
	assert_string_equal(peer_changes(), "");

	interface->member_list[1].nodeid = 3;
	assert_string_equal(peer_changes(),
			    "-node2.link0.datagram_limit +node3.link0.datagram_limit ");
	assert_int_equal(statistic(watched_ring, "node3.reachable"), 0);
	assert_int_equal(totemiba_ring_stat(watched_ring, "node2.reachable", &value), -1);
	assert_int_equal(totemiba_ring_stat(watched_ring, "node3.link1.reachable", &value), -1);
}

int test_status(void)
{
	const struct CMUnitTest tests[] = {
		CASE(the_socket_is_its_owners_alone_whatever_the_umask),
		CASE(every_caller_is_answered_even_behind_those_that_hang_up_or_never_read),
		CASE(a_start_removes_a_dead_daemons_socket_and_no_living_ones),
		CASE(a_ring_runs_without_its_socket),
		CASE(statistics_are_listed_counted_and_cleared),
		CASE(the_peers_statistics_follow_the_nodelist),
	};

	return cmocka_run_group_tests_name("status", tests, NULL, NULL);
}
