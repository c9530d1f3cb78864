/* What the ring's driver and the transport beneath it ask of each other. */
#ifndef RING_H
#define RING_H

#include <netinet/in.h>
#include <stdint.h>

#define FRAME_BYTES 1400

struct options {
	/* The corosync whose messages are imitated: 2 or 3. */
	unsigned int dialect;
	unsigned int node_id, port, window_size, max_messages;
	struct in_addr local, peer, group;
};

extern struct options options;

/* The transport calls these. `token_qpn` is 0 if peers resolve it themselves. */
void on_open(uint32_t token_qpn);
void on_connected(void);
void on_message(const void *message, unsigned int length);
void on_command(void);

/* Calls on_command whenever the standard input is readable, and never returns. */
void transport_run(void);
void transport_connect(uint32_t peer_qpn);

/* The entries of corosync's table that a token visit uses. */
extern void *context;
int totemiba_recv_flush(void *context);
int totemiba_mcast_noflush_send(void *context, const void *msg, unsigned int msg_len);
int totemiba_send_flush(void *context);
int totemiba_token_send(void *context, const void *msg, unsigned int msg_len);
void *totemiba_buffer_alloc(void);
void totemiba_buffer_release(void *ptr);

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))

#endif
