#include "payload.h"

#include <string.h>

static size_t smaller(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* SplitMix64. */
uint64_t payload_mix(uint64_t value)
{
	value += 0x9e3779b97f4a7c15;
	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

size_t payload_size(uint32_t sender, uint32_t index, size_t smallest, size_t largest)
{
	if (index == 0 || smallest == largest)
		return smallest;
	if (index == 1)
		return largest;

	uint64_t random = payload_mix((uint64_t)sender << 32 | index);
	unsigned octaves = 0;
	while (smallest << octaves < largest)
		octaves++;
	size_t floor = smallest << smaller((random & 0xffff) % octaves, (random >> 16 & 0xffff) % octaves);
	return smaller(floor + (random >> 32) % floor, largest);
}

void payload_fill(uint8_t *message, size_t length, uint32_t sender, uint32_t sequence)
{
	/* The length is part of the seed, so a truncated message is a corrupt one. */
	uint64_t seed = payload_mix(payload_mix((uint64_t)sender << 32 | sequence) + length);
	size_t at = 0;

	for (; length - at >= sizeof(seed); at += sizeof(seed)) {
		uint64_t word = payload_mix(seed + at);

		memcpy(message + at, &word, sizeof(word));
	}
	memcpy(message + at, &seed, length - at);
	memcpy(message, &sequence, smaller(length, PAYLOAD_SEQUENCE_BYTES));
}

uint32_t payload_sequence(const uint8_t *message, size_t length, uint32_t expected)
{
	/* Guests are little-endian. */
	memcpy(&expected, message, smaller(length, PAYLOAD_SEQUENCE_BYTES));
	return expected;
}
