/* SPDX-License-Identifier: BSD-3-Clause */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "device.h"
#include "groups.h"

/* By default a sanitizer exits with status 1, which some tests expect of a child. */
const char *__asan_default_options(void)
{
	return "abort_on_error=1:detect_leaks=1:detect_stack_use_after_return=1";
}

const char *__ubsan_default_options(void)
{
	return "abort_on_error=1:print_stacktrace=1";
}

static void show_log(int signal_number)
{
	fputc('\n', stderr);
	log_dump();
	signal(signal_number, SIG_DFL);
	raise(signal_number);
}

/* librdmacm keeps the devices that it has opened, so the baseline is taken after a first use. */
static void warm_up(bool on_device)
{
	check_set_up(NULL);
	if (on_device) {
		started_device_node(0);
	} else {
		node_without_device();
		RUN_UNTIL(log_count(LOG_ERR, "retrying") > 0);
	}
	nodes_finalize();
	check_note_baseline();
}

int main(int argc, char **argv)
{
	int failures;

	if (argc != 1 && argc != 1 + DEVICE_NODES) {
		fprintf(stderr, "usage: %s [ADDRESS ADDRESS]\n"
			"With two addresses of one RDMA device, runs the tests that need one.\n",
			argv[0]);
		return EXIT_FAILURE;
	}
	/* Otherwise an assertion that fails inside a callback would longjmp over Rust's frames. */
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	setvbuf(stdout, NULL, _IONBF, 0);
	signal(SIGABRT, show_log);
	signal(SIGALRM, show_log);

	for (int i = 1; i < argc; i++)
		device_addresses[i - 1] = argv[i];
	check_make_run_directory();
	warm_up(argc > 1);
	if (argc > 1)
		failures = test_device_startup() + test_device_traffic() + test_worker_priority();
	else
		failures = test_arguments() + test_configuration() + test_self_delivery() +
			   test_reentry() + test_threads() + test_finalize() + test_ring_interface() +
			   test_status() + test_timers() + test_worker_signals() + test_beside_knet() +
			   test_validation();
	failures += rmdir(check_run_directory) != 0;
	return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
