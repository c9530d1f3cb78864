/*
 * Watches one corosync daemon's membership, and sends and verifies CPG traffic through it. It
 * builds against corosync 1.4, 2 and 3. src/cluster/client.rs is the other end.
 *
 * It prints one JSON object a line, and answers each of these commands with a report:
 *   send COUNT SMALLEST LARGEST IN_FLIGHT PAUSE_US    (a COUNT of 0 stops)
 *   mark
 *   report
 */
#define _GNU_SOURCE
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include <corosync/corotypes.h>
#include <corosync/cpg.h>

#include "payload.h"
#include "tally.h"

#define GROUP "totemiba-lab"
#define CONNECT_RETRY_US 50000
#define SEND_RETRY_US 5000

struct load {
	uint64_t count;
	size_t smallest, largest;
	uint64_t in_flight, pause_us;
	uint64_t done, next_send_us;
	uint8_t *buffer;
};

static cpg_handle_t cpg;
static unsigned int own_id;
static struct load load;
static uint64_t sent, sent_bytes, returned;

static uint64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void check(cs_error_t result, const char *call)
{
	if (result != CS_OK)
		errx(1, "%s failed with corosync error %d", call, result);
}

static void on_message(cpg_handle_t handle, const struct cpg_name *group, uint32_t sender,
		       uint32_t pid, void *message, size_t length)
{
	(void)handle, (void)group, (void)pid;
	tally_message(sender, message, length, now_us());
	if (sender == own_id)
		returned++;
}

static void on_group(cpg_handle_t handle, const struct cpg_name *group,
		     const struct cpg_address *members, size_t member_count,
		     const struct cpg_address *left, size_t left_count,
		     const struct cpg_address *joined, size_t joined_count)
{
	(void)handle, (void)group;
	for (size_t i = 0; i < left_count; i++)
		tally_forget_sequence(left[i].nodeid);
	for (size_t i = 0; i < joined_count; i++)
		tally_forget_sequence(joined[i].nodeid);
	tally_restart_digest();

	printf("{\"group\":[");
	for (size_t i = 0; i < member_count; i++)
		printf("%s%" PRIu32, i ? "," : "", members[i].nodeid);
	printf("]}\n");
}

static void on_ring(cpg_handle_t handle, struct cpg_ring_id ring, uint32_t member_count,
		    const uint32_t *members)
{
	(void)handle;
	printf("{\"ring\":{\"at_us\":%" PRIu64 ",\"sequence\":%" PRIu64 ",\"members\":[", now_us(),
	       ring.seq);
	for (uint32_t i = 0; i < member_count; i++)
		printf("%s%" PRIu32, i ? "," : "", members[i]);
	printf("]}}\n");
}

/* The daemon may not be listening yet, and refuses requests while a ring is forming. */
static void join_group(void)
{
	cpg_model_v1_data_t model = {
		.model = CPG_MODEL_V1,
		.cpg_deliver_fn = on_message,
		.cpg_confchg_fn = on_group,
		.cpg_totem_confchg_fn = on_ring,
		.flags = CPG_MODEL_V1_DELIVER_INITIAL_TOTEM_CONF,
	};
	struct cpg_name group = { sizeof(GROUP) - 1, GROUP };
	cs_error_t result;

	while (cpg_model_initialize(&cpg, CPG_MODEL_V1, (cpg_model_data_t *)&model, NULL) != CS_OK)
		usleep(CONNECT_RETRY_US);
	while ((result = cpg_join(cpg, &group)) == CS_ERR_TRY_AGAIN)
		usleep(CONNECT_RETRY_US);
	check(result, "cpg_join");
	while ((result = cpg_local_get(cpg, &own_id)) == CS_ERR_TRY_AGAIN)
		usleep(CONNECT_RETRY_US);
	check(result, "cpg_local_get");
}

static bool may_send(void)
{
	return load.done < load.count && sent - returned < load.in_flight;
}

static void send_what_is_due(void)
{
	while (may_send() && now_us() >= load.next_send_us) {
		size_t length = payload_size(own_id, load.done, load.smallest, load.largest);
		struct iovec message = { load.buffer, length };

		payload_fill(load.buffer, length, own_id, sent);
		cs_error_t result = cpg_mcast_joined(cpg, CPG_TYPE_AGREED, &message, 1);
		if (result == CS_ERR_TRY_AGAIN) {
			load.next_send_us = now_us() + SEND_RETRY_US;
			return;
		}
		check(result, "cpg_mcast_joined");
		load.done++;
		load.next_send_us = now_us() + load.pause_us;
		sent++;
		sent_bytes += length;
	}
}

static int poll_timeout_ms(void)
{
	uint64_t now = now_us();

	if (!may_send())
		return -1;
	return load.next_send_us > now ? (load.next_send_us - now + 999) / 1000 : 0;
}

static void start_load(const char *command)
{
	struct load next = { 0 };

	if (sscanf(command, "send %" SCNu64 " %zu %zu %" SCNu64 " %" SCNu64, &next.count,
		   &next.smallest, &next.largest, &next.in_flight, &next.pause_us) != 5 ||
	    next.smallest == 0 || next.smallest > next.largest || next.in_flight == 0)
		errx(2, "bad command: %s", command);
	next.buffer = realloc(load.buffer, next.largest);
	if (!next.buffer)
		err(1, "realloc");
	load = next;
}

static void obey_command(void)
{
	char command[128];

	if (!fgets(command, sizeof(command), stdin))
		exit(0);
	if (strcmp(command, "mark\n") == 0)
		tally_mark(now_us());
	else if (strcmp(command, "report\n") != 0)
		start_load(command);

	printf("{\"report\":{\"at_us\":%" PRIu64 ",\"busy\":%s,", now_us(),
	       load.done < load.count || returned < sent ? "true" : "false");
	printf("\"sent\":{\"messages\":%" PRIu64 ",\"bytes\":%" PRIu64 "},", sent, sent_bytes);
	tally_print(now_us());
	printf("}}\n");
}

int main(void)
{
	struct pollfd fds[] = { { STDIN_FILENO, POLLIN, 0 }, { -1, POLLIN, 0 } };

	/* A command left in stdio's buffer would not wake poll. */
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	join_group();
	check(cpg_fd_get(cpg, &fds[1].fd), "cpg_fd_get");

	for (;;) {
		if (poll(fds, 2, poll_timeout_ms()) < 0)
			err(1, "poll");
		if (fds[1].revents)
			check(cpg_dispatch(cpg, CS_DISPATCH_ALL), "cpg_dispatch");
		if (fds[0].revents)
			obey_command();
		send_what_is_due();
	}
}
