/* Messages whose every byte the receiver can work out for itself. */
#ifndef PAYLOAD_H
#define PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

/* A message starts with its sequence number, or with as many of the low bytes as fit. */
#define PAYLOAD_SEQUENCE_BYTES sizeof(uint32_t)

/* Scrambles a word; the source of every pseudo-random value and of the order digest. */
uint64_t payload_mix(uint64_t value);

/*
 * The size of message `index` of a run. The first two are the extremes. The rest cover every
 * power of two between them, but are mostly small so that a long run stays quick.
 */
size_t payload_size(uint32_t sender, uint32_t index, size_t smallest, size_t largest);

void payload_fill(uint8_t *message, size_t length, uint32_t sender, uint32_t sequence);

/* The sequence number that a message claims. A short one borrows the rest from `expected`. */
uint32_t payload_sequence(const uint8_t *message, size_t length, uint32_t expected);

#endif
