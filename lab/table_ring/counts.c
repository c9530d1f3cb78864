#include "counts.h"

#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "ring.h"

#define TRACEPOINT "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id"

static _Atomic uint64_t allocations, registrations;
static uint64_t posts;
static int system_call_counter = -1;
static double started_at, cpu_at_start;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	allocations++;
	return __libc_realloc(old, size);
}

int posix_memalign(void **result, size_t alignment, size_t size)
{
	allocations++;
	*result = __libc_memalign(alignment, size);
	return *result ? 0 : ENOMEM;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *start, size_t length, int access)
{
	registrations++;
	return ibv_reg_mr_iova2(pd, start, length, (uintptr_t)start, access);
}

static int (*device_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int counted_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	posts++;
	return device_post_send(qp, wr, bad);
}

/* ibv_post_send is inline, and calls through the context, of which librdmacm has one a device. */
void counts_watch_devices(void)
{
	struct sockaddr_in local = { .sin_family = AF_INET, .sin_addr = options.local };
	struct rdma_cm_id *id;

	MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP) == 0);
	MUST(rdma_bind_addr(id, (struct sockaddr *)&local) == 0);
	device_post_send = id->verbs->ops.post_send;
	id->verbs->ops.post_send = counted_post_send;
}

static double seconds(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* The number on the first line that matches `format`. */
static uint64_t read_number(const char *path, const char *format)
{
	FILE *file = fopen(path, "r");
	char line[256];
	uint64_t number;

	if (!file)
		err(1, "%s", path);
	while (fgets(line, sizeof(line), file)) {
		if (sscanf(line, format, &number) == 1) {
			fclose(file);
			return number;
		}
	}
	errx(1, "%s has no line like %s", path, format);
}

void counts_start(bool system_calls)
{
	if (system_calls) {
		struct perf_event_attr event = { .type = PERF_TYPE_TRACEPOINT,
						 .size = sizeof(event),
						 .config = read_number(TRACEPOINT, "%" SCNu64) };

		system_call_counter = syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
		MUST(system_call_counter >= 0);
	}
	CALLGRIND_START_INSTRUMENTATION;
	CALLGRIND_ZERO_STATS;
	allocations = registrations = posts = 0;
	cpu_at_start = seconds(CLOCK_PROCESS_CPUTIME_ID);
	started_at = seconds(CLOCK_MONOTONIC);
}

void counts_print(uint32_t rotations, uint32_t frames_received)
{
	double elapsed = seconds(CLOCK_MONOTONIC) - started_at;
	double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_at_start;
	uint64_t allocated = allocations, system_calls = 0;

	CALLGRIND_DUMP_STATS;
	if (system_call_counter >= 0) {
		MUST(read(system_call_counter, &system_calls, sizeof(system_calls)) > 0);
		close(system_call_counter);
		system_call_counter = -1;
	}
	printf("{\"rotations\":%u,\"frames_received\":%u,\"seconds\":%f,\"cpu_seconds\":%f,"
	       "\"system_calls\":%" PRIu64 ",\"posts\":%" PRIu64 ",\"allocations\":%" PRIu64
	       ",\"registrations\":%" PRIu64 ",\"pinned_kib\":%" PRIu64 "}\n",
	       rotations, frames_received, elapsed, cpu, system_calls, posts, allocated,
	       (uint64_t)registrations, read_number("/proc/self/status", "VmPin: %" SCNu64));
}
