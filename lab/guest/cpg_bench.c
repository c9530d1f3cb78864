/*
 * Measures CPG throughput and latency. Unlike cpg_client.c it checks no payload, which would cost
 * as much as the transport.
 *
 *   cpg_bench NODES
 *
 * It prints "ready" once NODES clients are in its group, and then answers each command
 *   run BYTES IN_FLIGHT LEAD_MS MEASURED_MS TAIL_MS
 * with one JSON object. The load also runs before and after the measurement. With an IN_FLIGHT of
 * 0 it only receives.
 */
#define _GNU_SOURCE
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include <corosync/corotypes.h>
#include <corosync/cpg.h>

#define GROUP "totemiba-bench"
#define SAMPLES_MAX 200000

static cpg_handle_t cpg;
static unsigned int own_id, in_flight;
static size_t members, total, delivered, samples;
static double start, end, latencies[SAMPLES_MAX];
static char payload[1 << 20];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void check(cs_error_t result, const char *call)
{
	if (result != CS_OK)
		errx(1, "%s failed with corosync error %d", call, result);
}

static void on_message(cpg_handle_t handle, const struct cpg_name *group, uint32_t sender,
		       uint32_t pid, void *message, size_t length)
{
	double at = now(), sent_at;

	(void)handle, (void)group, (void)pid, (void)length;
	in_flight -= sender == own_id;
	total++;
	if (at < start || at >= end)
		return;
	delivered++;
	if (sender == own_id && samples < SAMPLES_MAX) {
		memcpy(&sent_at, message, sizeof(sent_at));
		latencies[samples++] = at - sent_at;
	}
}

static void on_group(cpg_handle_t handle, const struct cpg_name *group,
		     const struct cpg_address *list, size_t count, const struct cpg_address *left,
		     size_t left_count, const struct cpg_address *joined, size_t joined_count)
{
	(void)handle, (void)group, (void)list, (void)left, (void)left_count, (void)joined,
		(void)joined_count;
	members = count;
}

/* Returns whether `other_fd` is readable. */
static int dispatch(int other_fd, int timeout_ms)
{
	struct pollfd fds[] = { { -1, POLLIN, 0 }, { other_fd, POLLIN, 0 } };

	check(cpg_fd_get(cpg, &fds[0].fd), "cpg_fd_get");
	if (poll(fds, 2, timeout_ms) < 0)
		err(1, "poll");
	if (fds[0].revents)
		check(cpg_dispatch(cpg, CS_DISPATCH_ALL), "cpg_dispatch");
	return fds[1].revents;
}

/* False if the daemon takes no more for now. */
static int send_one(size_t bytes)
{
	struct iovec message = { payload, bytes };
	double at = now();
	cs_error_t result;

	memcpy(payload, &at, sizeof(at));
	result = cpg_mcast_joined(cpg, CPG_TYPE_AGREED, &message, 1);
	if (result == CS_ERR_TRY_AGAIN)
		return 0;
	check(result, "cpg_mcast_joined");
	in_flight++;
	return 1;
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static void run(size_t bytes, unsigned int wanted, double lead, double seconds, double tail)
{
	total = delivered = samples = 0;
	start = now() + lead;
	end = start + seconds;
	while (now() < end + tail) {
		while (in_flight < wanted && send_one(bytes)) {
		}
		dispatch(-1, in_flight < wanted ? 1 : 20);
	}
	while (in_flight > 0)
		dispatch(-1, -1);

	qsort(latencies, samples, sizeof(*latencies), ascending);
	printf("{\"per_second\":%f,\"total\":%zu,", delivered / seconds, total);
	if (samples > 0)
		printf("\"median_ms\":%f,\"p99_ms\":%f,", 1e3 * latencies[samples / 2],
		       1e3 * latencies[samples * 99 / 100]);
	printf("\"members\":%zu}\n", members);
}

int main(int argc, char **argv)
{
	cpg_callbacks_t callbacks = { on_message, on_group };
	struct cpg_name group = { sizeof(GROUP) - 1, GROUP };
	char command[128];
	cs_error_t result;

	if (argc != 2)
		errx(2, "usage: cpg_bench NODES");
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	check(cpg_initialize(&cpg, &callbacks), "cpg_initialize");
	while ((result = cpg_local_get(cpg, &own_id)) == CS_ERR_TRY_AGAIN)
		usleep(10000);
	check(result, "cpg_local_get");
	while ((result = cpg_join(cpg, &group)) == CS_ERR_TRY_AGAIN)
		usleep(10000);
	check(result, "cpg_join");
	while (members < strtoul(argv[1], NULL, 10))
		dispatch(-1, -1);
	puts("ready");

	for (;;) {
		unsigned int wanted, lead, ms, tail;
		size_t bytes;

		while (!dispatch(STDIN_FILENO, -1)) {
		}
		if (!fgets(command, sizeof(command), stdin))
			return 0;
		if (sscanf(command, "run %zu %u %u %u %u", &bytes, &wanted, &lead, &ms, &tail) != 5 ||
		    bytes < sizeof(double) || bytes > sizeof(payload))
			errx(2, "bad command: %s", command);
		run(bytes, wanted, lead / 1e3, ms / 1e3, tail / 1e3);
	}
}
