/*
 * One of two nodes that call the transport table as Totem does, with no Totem on top: on each
 * token, a flush, a burst of frames, a flush and the token. src/table_ring.rs is the other end.
 *
 *   ring DIALECT NODE_ID PORT WINDOW_SIZE MAX_MESSAGES LOCAL PEER GROUP
 *
 * It prints its token queue pair's number when it is ready, and answers each command with a line:
 *   connect PEER_QPN
 *   run FRAMES ROTATIONS COUNT_SYSTEM_CALLS    (to node 1 only)
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "counts.h"
#include "ring.h"

enum { TOKEN = 0, DATA = 1, NOT_ENCAPSULATED = 2, V2_SENDER_FAMILY = 13, V3_SENDER = 13 };

/* Where the fields that we fill are: in any message, in a token, and in a frame. */
static const struct layout {
	unsigned int type, node_id, rotation, backlog, token_bytes, message_count;
} layouts[] = { [2] = { 0, 4, 12, 54, 70, 105 }, [3] = { 3, 5, 17, 41, 57, 51 } };

struct options options;
void *context;

static const struct layout *layout;
static uint8_t token[70], frame[FRAME_BYTES];
static uint32_t rotations, rotations_left, frames_received, last_rotation;

static uint32_t get(const uint8_t *message, unsigned int offset)
{
	uint32_t value;

	memcpy(&value, message + offset, sizeof(value));
	return value;
}

static void put(uint8_t *message, unsigned int offset, uint32_t value)
{
	memcpy(message + offset, &value, sizeof(value));
}

static void write_header(uint8_t *message, uint8_t type)
{
	if (options.dialect == 3) {
		memcpy(message, &(uint16_t){ 0xC070 }, 2);
		message[2] = 3;
	} else {
		memcpy(message + 2, &(uint16_t){ 0xFF22 }, 2);
	}
	message[layout->type] = type;
	message[layout->type + 1] = NOT_ENCAPSULATED;
	put(message, layout->node_id, options.node_id);
}

/* The token tells the other node how many frames to send. */
static void visit(uint32_t frames)
{
	for (uint32_t i = 0; i < frames; i++)
		totemiba_mcast_noflush_send(context, frame, sizeof(frame));
	totemiba_send_flush(context);
	put(token, layout->rotation, get(token, layout->rotation) + 1);
	put(token, layout->backlog, frames);
	totemiba_token_send(context, token, layout->token_bytes);
}

void on_message(const void *bytes, unsigned int length)
{
	const uint8_t *message = bytes;

	if (message[layout->type] == DATA) {
		if (get(message, layout->node_id) != options.node_id && length == FRAME_BYTES) {
			frames_received++;
			totemiba_buffer_release(totemiba_buffer_alloc());
		}
		return;
	}
	/* A transport may repeat a token, and Totem drops the copy. */
	if (get(message, layout->rotation) <= last_rotation)
		return;
	last_rotation = get(message, layout->rotation);
	totemiba_recv_flush(context);
	if (options.node_id != 1 || --rotations_left > 0)
		visit(get(message, layout->backlog));
	else
		counts_print(rotations, frames_received);
}

void on_open(uint32_t token_qpn)
{
	counts_watch_devices();
	printf("%u\n", token_qpn);
}

void on_connected(void)
{
	puts("connected");
}

void on_command(void)
{
	char command[128];
	unsigned int number, count_system_calls;

	if (!fgets(command, sizeof(command), stdin))
		exit(0);
	if (sscanf(command, "connect %u", &number) == 1) {
		transport_connect(number);
	} else if (sscanf(command, "run %u %u %u", &number, &rotations, &count_system_calls) == 3) {
		rotations_left = rotations;
		frames_received = 0;
		counts_start(count_system_calls);
		/* From outside a delivery a flush cannot wait for the token, so this visit is empty. */
		put(token, layout->rotation, get(token, layout->rotation) + 1);
		put(token, layout->backlog, number);
		totemiba_token_send(context, token, layout->token_bytes);
	} else {
		errx(2, "bad command: %s", command);
	}
}

int main(int argc, char **argv)
{
	unsigned int *numbers[] = { &options.dialect, &options.node_id, &options.port,
				    &options.window_size, &options.max_messages };
	struct in_addr *addresses[] = { &options.local, &options.peer, &options.group };

	if (argc != 9)
		errx(2, "usage: ring DIALECT NODE_ID PORT WINDOW_SIZE MAX_MESSAGES LOCAL PEER GROUP");
	for (int i = 0; i < 5; i++)
		*numbers[i] = strtoul(argv[1 + i], NULL, 10);
	for (int i = 0; i < 3; i++)
		if (!inet_aton(argv[6 + i], addresses[i]))
			errx(2, "%s is no IPv4 address", argv[6 + i]);
	if (options.dialect != 2 && options.dialect != 3)
		errx(2, "the dialect must be 2 or 3");
	layout = &layouts[options.dialect];
	write_header(token, TOKEN);
	write_header(frame, DATA);
	/* Our transport drops a frame that the host could not take. */
	put(frame, layout->message_count, 1);
	if (options.dialect == 2)
		put(frame, V2_SENDER_FAMILY, AF_INET);
	else
		put(frame, V3_SENDER, options.node_id);

	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	transport_run();
}
