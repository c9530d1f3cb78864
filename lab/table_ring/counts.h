/* What the process does during a run, whichever transport does it. */
#ifndef COUNTS_H
#define COUNTS_H

#include <stdbool.h>
#include <stdint.h>

/* Call it once the transport has opened its device. */
void counts_watch_devices(void);
/* Counting system calls slows them down, and needs root and tracefs. */
void counts_start(bool system_calls);
/* Prints the totals since the start, as one JSON object. */
void counts_print(uint32_t rotations, uint32_t frames_received);

#endif
