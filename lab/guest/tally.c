#include "tally.h"

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "payload.h"

#define MAX_SENDERS 254

/* Pauses at least this long are reported as they end. */
#define NOTABLE_GAP_US 100000

struct sender {
	uint32_t id;
	bool sequence_known;
	uint32_t next_sequence;
	uint64_t messages, bytes;
};

static struct sender senders[MAX_SENDERS];
static size_t sender_count;
static uint64_t corrupt, lost, reordered;
static uint64_t digest, digested;
static uint64_t quiet_since_us, longest_gap_us;

static struct sender *find_sender(uint32_t id)
{
	for (size_t i = 0; i < sender_count; i++)
		if (senders[i].id == id)
			return &senders[i];
	if (sender_count == MAX_SENDERS)
		errx(1, "more than %d senders", MAX_SENDERS);
	senders[sender_count].id = id;
	return &senders[sender_count++];
}

static bool is_intact(const uint8_t *message, size_t length, uint32_t sender, uint32_t sequence)
{
	static uint8_t *expected;
	static size_t capacity;

	if (length == 0)
		return false;
	if (length > capacity) {
		capacity = length;
		expected = realloc(expected, capacity);
		if (!expected)
			err(1, "realloc");
	}
	payload_fill(expected, length, sender, sequence);
	return memcmp(message, expected, length) == 0;
}

static void check_sequence(struct sender *sender, uint32_t sequence, size_t length)
{
	int32_t ahead = sender->sequence_known ? (int32_t)(sequence - sender->next_sequence) : 0;

	if (ahead < 0) {
		reordered++;
		return;
	}
	lost += ahead;
	sender->next_sequence = sequence + 1;
	sender->sequence_known |= length >= PAYLOAD_SEQUENCE_BYTES;
}

static void measure_gap(uint64_t now_us)
{
	uint64_t gap_us = now_us - quiet_since_us;

	if (quiet_since_us && gap_us > longest_gap_us)
		longest_gap_us = gap_us;
	if (quiet_since_us && gap_us >= NOTABLE_GAP_US)
		printf("{\"gap\":{\"start_us\":%" PRIu64 ",\"length_us\":%" PRIu64 "}}\n",
		       quiet_since_us, gap_us);
	quiet_since_us = now_us;
}

void tally_message(uint32_t id, const uint8_t *message, size_t length, uint64_t now_us)
{
	struct sender *sender = find_sender(id);
	uint32_t sequence = payload_sequence(message, length, sender->next_sequence);

	sender->messages++;
	sender->bytes += length;
	if (is_intact(message, length, id, sequence)) {
		check_sequence(sender, sequence, length);
	} else {
		corrupt++;
		sender->next_sequence++;
	}
	/* Only the low byte, which is all that every member knows of a short message's number. */
	digest = payload_mix(payload_mix(digest ^ id) ^ (length << 8 | (uint8_t)sequence));
	digested++;
	measure_gap(now_us);
}

void tally_forget_sequence(uint32_t id)
{
	find_sender(id)->sequence_known = false;
}

void tally_restart_digest(void)
{
	digest = digested = 0;
}

void tally_mark(uint64_t now_us)
{
	quiet_since_us = now_us;
	longest_gap_us = 0;
}

void tally_print(uint64_t now_us)
{
	/* A stall that has not ended yet is a gap too. */
	uint64_t open_gap_us = quiet_since_us ? now_us - quiet_since_us : 0;

	printf("\"corrupt\":%" PRIu64 ",\"lost\":%" PRIu64 ",\"reordered\":%" PRIu64, corrupt, lost,
	       reordered);
	printf(",\"order\":{\"digest\":%" PRIu64 ",\"messages\":%" PRIu64 "}", digest, digested);
	printf(",\"longest_gap_us\":%" PRIu64 ",\"received\":[",
	       open_gap_us > longest_gap_us ? open_gap_us : longest_gap_us);
	for (size_t i = 0; i < sender_count; i++)
		printf("%s[%" PRIu32 ",{\"messages\":%" PRIu64 ",\"bytes\":%" PRIu64 "}]", i ? "," : "",
		       senders[i].id, senders[i].messages, senders[i].bytes);
	printf("]");
}
