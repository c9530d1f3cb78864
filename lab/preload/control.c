/*
 * TOTEMIBA_PRELOAD_DIR holds two FIFOs. Each line written to `commands` is a script, and is
 * answered by one line of JSON in `reports`. TOTEMIBA_PRELOAD_SCRIPT is run before the program's
 * first RDMA call. A script is any number of these, separated by semicolons:
 *
 *   fail CALL WHICH
 *   block CALL WHICH MICROSECONDS
 */
#include "control.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "adapter.h"
#include "common.h"

/* corosync locks all its memory, stacks included. */
#define STACK_BYTES (256 * 1024)

static FILE *commands, *reports;

static bool obey(const char *command)
{
	char word[32];
	long which;
	uint64_t duration_us;

	if (sscanf(command, "fail %31s %ld", word, &which) == 2)
		return adapter_fail(word, which);
	if (sscanf(command, "block %31s %ld %" SCNu64, word, &which, &duration_us) == 3)
		return adapter_block(word, which, duration_us);
	return false;
}

static void run_script(char *script)
{
	for (const char *command; (command = strsep(&script, ";\n"));) {
		if (*command && !obey(command)) {
			errno = EINVAL;
			give_up(command);
		}
	}
}

static void report(void)
{
	fputc('{', reports);
	adapter_report(reports);
	fputs("}\n", reports);
	fflush(reports);
}

static void *serve(void *unused)
{
	char script[1024];

	while (fgets(script, sizeof(script), commands)) {
		run_script(script);
		report();
	}
	return unused;
}

static FILE *open_fifo(const char *dir, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	/* Opened both ways, a FIFO neither waits for its other end nor ever reaches end of file. */
	FILE *fifo = fopen(path, "r+e");
	if (!fifo)
		give_up(path);
	return fifo;
}

/* The thread takes neither the program's signals nor its real-time priority. */
static void start_thread(void)
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &all);
	pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED);
	pthread_attr_setschedpolicy(&attributes, SCHED_OTHER);
	pthread_attr_setschedparam(&attributes, &(struct sched_param){ .sched_priority = 0 });
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	errno = pthread_create(&thread, &attributes, serve, NULL);
	if (errno)
		give_up("pthread_create");
	pthread_attr_destroy(&attributes);
}

static void start(void)
{
	const char *script = getenv("TOTEMIBA_PRELOAD_SCRIPT");
	const char *dir = getenv("TOTEMIBA_PRELOAD_DIR");

	if (script)
		run_script(strdupa(script));
	if (dir) {
		commands = open_fifo(dir, "commands");
		reports = open_fifo(dir, "reports");
		start_thread();
	}
}

void control_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
}
