/* libqb's loop, in which both real transports run as they do in corosync. */
#ifndef HOST_LOOP_H
#define HOST_LOOP_H

#include <err.h>
#include <poll.h>
#include <qb/qbloop.h>
#include <unistd.h>

#include "ring.h"

static qb_loop_t *loop;

static int32_t on_input(int32_t fd, int32_t revents, void *data)
{
	(void)fd, (void)revents, (void)data;
	on_command();
	return 0;
}

static void on_target_set(void *data)
{
	(void)data;
	on_connected();
}

static void open_transport(void);

void transport_run(void)
{
	MUST(loop = qb_loop_create());
	MUST(qb_loop_poll_add(loop, QB_LOOP_MED, STDIN_FILENO, POLLIN, NULL, on_input) == 0);
	open_transport();
	qb_loop_run(loop);
}

#endif
