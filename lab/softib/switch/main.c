// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * An InfiniBand switch: softib-switch NUMBER MTU INTERFACE...
 *
 * Port N is the Nth interface, and NUMBER tells switches apart. The switch answers each line of its
 * input with its state as a line of JSON, and ends with its input. The commands are:
 *
 *   pull N, plug N   take port N's cable out, or put it back
 *   reboot           drop every link and forget every table
 *   drop FROM TO all|multicast|unicast|administration BYTES PERCENT
 *                    drop packets of more than BYTES between these ports, where 0 is any
 *   heal             end every drop
 *   show             only answer
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "switch.h"

#define TRAP_POLL_MS 50
#define LARGEST_MTU 5 /* 4096 bytes */

static void show(void)
{
	const char *comma = "";

	printf("{\"groups\":{");
	for (int i = 0; i < MLIDS; i++) {
		if (get16(multicast + 2 * i)) {
			printf("%s\"%#x\":%u", comma, FIRST_MLID + i, get16(multicast + 2 * i));
			comma = ",";
		}
	}
	printf("},\"unicast\":%ld,\"multicast\":%ld,\"no_route\":%ld,\"not_active\":%ld,", count.unicast, count.multicast, count.no_route, count.not_active);
	printf("\"too_long\":%ld,\"overrun\":%ld,\"faulted\":%ld}\n", count.too_long, count.overrun, count.faulted);
}

static bool set_cable(int port, bool pulled)
{
	if (port < 1 || port > port_count)
		return false;
	ports[port].pulled = pulled;
	if (pulled)
		set_link(port, PHYS_POLLING);
	return true;
}

static bool obey(const char *line)
{
	char traffic[16];
	int port, to, percent;
	size_t bytes;

	if (sscanf(line, "pull %d", &port) == 1)
		return set_cable(port, true);
	if (sscanf(line, "plug %d", &port) == 1)
		return set_cable(port, false);
	if (sscanf(line, "drop %d %d %15s %zu %d", &port, &to, traffic, &bytes, &percent) == 5)
		return add_fault(port, to, traffic, bytes, percent);

	if (strcmp(line, "reboot\n") == 0)
		reboot();
	else if (strcmp(line, "heal\n") == 0)
		clear_faults();
	else
		return strcmp(line, "show\n") == 0;
	return true;
}

static void read_command(void)
{
	char line[80];

	if (!fgets(line, sizeof line, stdin))
		exit(0);
	if (!obey(line))
		errx(2, "bad command: %s", line);
	show();
}

int main(int argc, char **argv)
{
	struct pollfd fds[MAX_PORTS + 1] = { { 0, POLLIN, 0 } };

	port_count = argc - 3;
	if (port_count < 1 || port_count > MAX_PORTS)
		errx(2, "usage: softib-switch NUMBER MTU INTERFACE...");
	switch_number = atoi(argv[1]);
	for (mtu_cap = LARGEST_MTU; mtu_cap > 1 && MTU_BYTES(mtu_cap) > (unsigned)atoi(argv[2]);)
		mtu_cap--;
	for (int port = 1; port <= port_count; port++)
		fds[port] = (struct pollfd){ ports[port].socket = open_port(argv[port + 2]), POLLIN, 0 };
	/* poll() cannot see a line that stdio has read ahead. */
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	reboot();
	for (;;) {
		poll(fds, port_count + 1, repeat_trap() ? TRAP_POLL_MS : -1);
		if (fds[0].revents)
			read_command();
		for (int port = 1; port <= port_count; port++)
			if (fds[port].revents)
				receive(port);
	}
}
