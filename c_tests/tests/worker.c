/* SPDX-License-Identifier: BSD-3-Clause */

/* What a ring's worker thread takes over from the host: its signal handlers and its priority. */

#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"
#include "groups.h"

/* The thread id of a new node's worker, which has run a job. */
static pid_t start_worker(void)
{
	glob_t threads;
	pid_t worker = 0;

	node_without_device();
	RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	assert_int_equal(glob("/proc/self/task/*/stat", 0, NULL, &threads), 0);
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "r");
		char name[32];
		pid_t id;

		assert_non_null(file);
		if (fscanf(file, "%d %31s", &id, name) == 2 && strcmp(name, "(totemiba)") == 0)
			worker = id;
		fclose(file);
	}
	globfree(&threads);
	assert_int_not_equal(worker, 0);
	return worker;
}

static atomic_int handled_on[NSIG];

static void note_thread(int signal_number)
{
	handled_on[signal_number] = gettid();
}

/* The kernel kills a process without running its handler if the faulting thread blocks the signal. */
TEST(the_hosts_handlers_run_on_the_worker_for_its_faults_alone)
{
	const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
	const struct sigaction noting = { .sa_handler = note_thread };
	struct sigaction before, before_term;
	pid_t worker = start_worker();

	assert_int_equal(sigaction(SIGTERM, &noting, &before_term), 0);
	assert_int_equal(tgkill(getpid(), worker, SIGTERM), 0);
	for (size_t i = 0; i < sizeof(faults) / sizeof(*faults); i++) {
		assert_int_equal(sigaction(faults[i], &noting, &before), 0);
		assert_int_equal(tgkill(getpid(), worker, faults[i]), 0);
		RUN_UNTIL(handled_on[faults[i]] == worker);
		assert_int_equal(sigaction(faults[i], &before, NULL), 0);
	}
	assert_int_equal(handled_on[SIGTERM], 0);
	assert_int_equal(sigaction(SIGTERM, &before_term, NULL), 0);
}

/* libqb spins while a client's request waits for a membership, which may wait for the worker. */
TEST(the_worker_runs_on_the_cpu_of_a_real_time_loop_that_spins)
{
	const struct sigaction noting = { .sa_handler = note_thread };
	const struct sched_param highest = { .sched_priority = 99 }, normal = { 0 };
	struct sigaction before;
	cpu_set_t all, one;

	CPU_ZERO(&one);
	CPU_SET(sched_getcpu(), &one);
	assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
	assert_int_equal(sched_setscheduler(0, SCHED_RR, &highest), 0);
	pid_t worker = start_worker();

	assert_int_equal(sched_getscheduler(worker), SCHED_RR);
	handled_on[SIGTRAP] = 0;
	assert_int_equal(sigaction(SIGTRAP, &noting, &before), 0);
	assert_int_equal(tgkill(getpid(), worker, SIGTRAP), 0);
	for (time_t limit = time(NULL) + WAIT_LIMIT_S; handled_on[SIGTRAP] != worker;)
		if (time(NULL) > limit)
			fail_msg("the worker got no CPU time");
	assert_int_equal(sigaction(SIGTRAP, &before, NULL), 0);
	assert_int_equal(sched_setscheduler(0, SCHED_OTHER, &normal), 0);
	assert_int_equal(sched_setaffinity(0, sizeof(all), &all), 0);
}

int test_worker_signals(void)
{
	const struct CMUnitTest tests[] = {
		CASE(the_hosts_handlers_run_on_the_worker_for_its_faults_alone),
	};

	return cmocka_run_group_tests_name("worker's signals", tests, NULL, NULL);
}

/* It takes root, and so runs in the guest with the tests that need a device. */
int test_worker_priority(void)
{
	const struct CMUnitTest tests[] = {
		CASE(the_worker_runs_on_the_cpu_of_a_real_time_loop_that_spins),
	};

	return cmocka_run_group_tests_name("worker's priority", tests, NULL, NULL);
}
