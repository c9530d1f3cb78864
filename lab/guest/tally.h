/* Checks and counts the messages that one node receives. */
#ifndef TALLY_H
#define TALLY_H

#include <stddef.h>
#include <stdint.h>

void tally_message(uint32_t sender, const uint8_t *message, size_t length, uint64_t now_us);

/* `sender` has joined or left the group: its messages in between are rightly missed. */
void tally_forget_sequence(uint32_t sender);

/* Starts the order digest again, at a point that is the same for all members. */
void tally_restart_digest(void);

/* Starts measuring delivery gaps again. */
void tally_mark(uint64_t now_us);

/* Prints the counts as members of a JSON object. */
void tally_print(uint64_t now_us);

#endif
