// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* The ports: their sockets, link training and framing. */
#include <arpa/inet.h>
#include <err.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <string.h>
#include <sys/socket.h>

#include "switch.h"

/* InfiniBand drops nothing for lack of room. */
#define SOCKET_BUFFER_BYTES (32 << 20)
/* Frames taken from one port before the others get a turn. */
#define BATCH 64

struct port ports[MAX_PORTS + 1];
int port_count, mtu_cap;

int open_port(const char *interface)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL),
				       .sll_ifindex = if_nametoindex(interface) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0), buffer = SOCKET_BUFFER_BYTES;

	if (fd < 0 || !address.sll_ifindex || bind(fd, (struct sockaddr *)&address, sizeof address))
		err(1, "%s", interface);
	setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &buffer, sizeof buffer);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &buffer, sizeof buffer);
	return fd;
}

void transmit(int port, unsigned ethertype, void *data, size_t length)
{
	uint8_t header[ETH_HLEN] = { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02 };
	struct iovec parts[] = { { header, sizeof header }, { data, length } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = 2 };

	put16(header + 12, ethertype);
	count.overrun += sendmsg(ports[port].socket, &message, MSG_DONTWAIT) < 0;
}

void set_link(int port, uint8_t phys)
{
	uint8_t signal[] = { phys == PHYS_LINK_UP ? SIGNAL_TRAINED : SIGNAL_LOST, ports[port].speed };

	if (ports[port].phys == PHYS_LINK_UP || phys == PHYS_LINK_UP) {
		transmit(port, WIRE_SIGNAL, signal, sizeof signal);
		note_link_change();
	}
	ports[port].phys = phys;
	ports[port].state = phys == PHYS_LINK_UP ? STATE_INIT : STATE_DOWN;
}

static void on_signal(int port, const uint8_t *signal)
{
	ports[port].speed = signal[1];
	if (!ports[port].pulled && ports[port].phys != PHYS_DISABLED)
		set_link(port, signal[0] == SIGNAL_POLLING ? PHYS_LINK_UP : PHYS_POLLING);
}

void reset_links(void)
{
	for (int port = 0; port <= port_count; port++) {
		if (port)
			set_link(port, PHYS_POLLING);
		ports[port].mtu = mtu_cap;
		ports[port].speed = SPEED_QDR;
		memset(ports[port].info, 0, BLOCK_BYTES);
	}
	ports[0].state = STATE_ACTIVE;
	ports[0].phys = PHYS_LINK_UP;
}

void receive(int port)
{
	uint8_t frame[8192], *body = frame + ETH_HLEN;

	for (int i = 0; i < BATCH; i++) {
		ssize_t length = recv(ports[port].socket, frame, sizeof frame, MSG_DONTWAIT) - ETH_HLEN;

		if (length <= 0)
			return;
		if (get16(frame + 12) == WIRE_SIGNAL)
			on_signal(port, body);
		else if (get16(frame + 12) == WIRE_PACKET && length >= SMP_OFFSET + ICRC_BYTES)
			on_packet(port, body, length);
	}
}
