/* SPDX-License-Identifier: BSD-3-Clause */

#include "frame.h"

#include <string.h>
#include <sys/socket.h>

#include "rule.h"
#include "totemiba.h"

#define BYTE_ORDER_MARK 0xFF22
#define MARK_OFFSET 2
/* Past a token's sequence numbers. They stay 0, so no message ever seems to be missing. */
#define ID_OFFSET 20
/* Past the counts in a token and a join. They stay 0, so the message is sound. */
#define FILLING_OFFSET 70
#define SENDER_FAMILY_OFFSET (STAND_IN_MAJOR == 1 ? 12 : 13)

static uint8_t *build(struct frame frame)
{
	const uint16_t mark = BYTE_ORDER_MARK, family = AF_INET;
	const uint16_t packing_of_one_empty_message[] = { 0, 0, 0, 1, 0 };
	const size_t packing_bytes = sizeof(packing_of_one_empty_message);
	uint8_t *bytes = calloc(frame.length, 1);

	RULE(bytes != NULL && frame.length >= FRAME_MIN_BYTES, "a frame has room for its id");
	bytes[0] = frame.type;
	memcpy(bytes + MARK_OFFSET, &mark, sizeof(mark));
	memcpy(bytes + ID_OFFSET, &frame.id, sizeof(frame.id));
	for (unsigned int i = FILLING_OFFSET; i < frame.length; i++)
		bytes[i] = (uint8_t)(frame.id * 31 + frame.length + i % 251);
	if (frame.type != TOKEN)
		memcpy(bytes + SENDER_FAMILY_OFFSET, &family, sizeof(family));
	if (frame.type == DATA && frame.length >= DATA_HEADER_BYTES + packing_bytes)
		memcpy(bytes + DATA_HEADER_BYTES, packing_of_one_empty_message, packing_bytes);
	return bytes;
}

int frame_send(send_fn send, void *ring, struct frame frame)
{
	uint8_t *bytes = build(frame);
	int result = send(ring, bytes, frame.length);

	explicit_bzero(bytes, frame.length);
	free(bytes);
	return result;
}

struct frame frame_read(const void *bytes, unsigned int length)
{
	RULE(length >= FRAME_MIN_BYTES, "a delivered frame is whole");
	struct frame frame = { .type = *(const uint8_t *)bytes, .length = length };

	memcpy(&frame.id, (const uint8_t *)bytes + ID_OFFSET, sizeof(frame.id));
	uint8_t *expected = build(frame);

	RULE(memcmp(bytes, expected, length) == 0, "a delivered frame is as it was sent");
	free(expected);
	return frame;
}

int send_token(void *ring, uint32_t id)
{
	return frame_send(totemiba_token_send, ring, (struct frame){ TOKEN, id, FRAME_USUAL_BYTES });
}

int send_data(void *ring, uint32_t id)
{
	return frame_send(totemiba_mcast_flush_send, ring,
			  (struct frame){ DATA, id, FRAME_USUAL_BYTES });
}

int send_batched(void *ring, uint32_t id)
{
	return frame_send(totemiba_mcast_noflush_send, ring,
			  (struct frame){ DATA, id, FRAME_USUAL_BYTES });
}

int send_join(void *ring, uint32_t id)
{
	return frame_send(totemiba_mcast_flush_send, ring,
			  (struct frame){ JOIN, id, FRAME_USUAL_BYTES });
}
