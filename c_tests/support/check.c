/* SPDX-License-Identifier: BSD-3-Clause */

#include "check.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MARKER_ID UINT32_MAX

char check_run_directory[] = "/tmp/totemiba-c-tests-XXXXXX";

static int baseline_descriptors, baseline_threads;

static int count_entries(const char *path)
{
	DIR *directory = opendir(path);
	int count = 0;

	assert_non_null(directory);
	while (readdir(directory) != NULL)
		count++;
	closedir(directory);
	return count;
}

void check_make_run_directory(void)
{
	assert_non_null(mkdtemp(check_run_directory));
}

int check_socket_count(void)
{
	/* Less "." and "..". */
	return count_entries(check_run_directory) - 2;
}

void check_note_baseline(void)
{
	baseline_descriptors = count_entries("/proc/self/fd");
	baseline_threads = count_entries("/proc/self/task");
}

bool check_is_at_baseline(void)
{
	return count_entries("/proc/self/fd") <= baseline_descriptors &&
	       count_entries("/proc/self/task") <= baseline_threads;
}

int check_set_up(void **state)
{
	(void)state;
	/* A deadlock never reaches a deadline in the loop. */
	alarm(3 * WAIT_LIMIT_S);
	setenv("TOTEMIBA_RUN_DIR", check_run_directory, 1);
	log_clear();
	addresses_clear();
	return 0;
}

int check_tear_down(void **state)
{
	(void)state;
	nodes_finalize();
	assert_int_equal(loop_timer_count(), 0);
	assert_int_equal(loop_watch_count(), 0);
	assert_int_equal(check_socket_count(), 0);
	/* A thread stays listed for a moment after it has been joined. */
	RUN_UNTIL(check_is_at_baseline());
	return 0;
}

bool has_delivered(const struct node *node, uint32_t id)
{
	for (int i = 0; i < node->delivery_count; i++)
		if (node->deliveries[i].frame.id == id)
			return true;
	return false;
}

void settle(struct node *node)
{
	void (*on_frame)(struct node *, struct frame) = node->on_frame;
	int kept = 0;

	node->on_frame = NULL;
	send_data(node->rings[0], MARKER_ID);
	RUN_UNTIL(has_delivered(node, MARKER_ID));
	node->on_frame = on_frame;
	for (int i = 0; i < node->delivery_count; i++)
		if (node->deliveries[i].frame.id != MARKER_ID)
			node->deliveries[kept++] = node->deliveries[i];
	node->delivery_count = kept;
}

const char *deliveries(const struct node *node)
{
	static char text[1024];
	FILE *stream = fmemopen(memset(text, 0, sizeof(text)), sizeof(text) - 1, "w");
	int depth = 0;

	assert_non_null(stream);
	for (int i = 0; i < node->delivery_count; i++) {
		const struct delivery *delivery = &node->deliveries[i];

		for (; depth > delivery->depth; depth--)
			fputc(')', stream);
		if (i > 0)
			fputc(' ', stream);
		for (; depth < delivery->depth; depth++)
			fputc('(', stream);
		fprintf(stream, "%u", delivery->frame.id);
	}
	for (; depth > 0; depth--)
		fputc(')', stream);
	fclose(stream);
	return text;
}

void assert_initialize_exits(struct node *node, const char *reason)
{
	int status;

	fflush(NULL);
	pid_t child = fork();

	assert_int_not_equal(child, -1);
	if (child == 0) {
		initialize_with(node_arguments(node, 0));
		_exit(EXIT_SUCCESS);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status));
	assert_int_equal(WEXITSTATUS(status), EXIT_FAILURE);
	assert_int_equal(log_count(LOG_ERR, reason), 1);
	assert_int_equal(log_count(LOG_ERR, "cannot start; exiting"), 1);
}
