/* SPDX-License-Identifier: BSD-3-Clause */

/* Totem-shaped frames whose every byte follows from their type, id and length. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum frame_type { TOKEN = 0, DATA = 1, JOIN = 3 };

#define DATA_HEADER_BYTES (STAND_IN_MAJOR == 1 ? 98 : 99)
#define FRAME_MIN_BYTES 24
#define FRAME_USUAL_BYTES 200
/* A host's buffer for a join or a commit token. */
#define MEMBERSHIP_MAX_BYTES 40000

struct frame {
	enum frame_type type;
	uint32_t id;
	unsigned int length;
};

typedef int (*send_fn)(void *ring, const void *message, unsigned int length);

/* Sends from a buffer of exactly the frame's length, which is freed on return. */
int frame_send(send_fn send, void *ring, struct frame frame);

/* Aborts unless the bytes are a whole frame. */
struct frame frame_read(const void *bytes, unsigned int length);

/* These send frames of the usual length. */
int send_token(void *ring, uint32_t id);
int send_data(void *ring, uint32_t id);
int send_batched(void *ring, uint32_t id);
int send_join(void *ring, uint32_t id);
