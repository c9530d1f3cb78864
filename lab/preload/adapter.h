/* The failing adapter: counts calls and live objects, and makes chosen calls fail or block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum call {
	CALL_CHANNEL,
	CALL_ID,
	CALL_PD,
	CALL_COMP_CHANNEL,
	CALL_CQ,
	CALL_MR,
	CALL_QP,
	CALL_AH,
	CALL_ATTACH,
	CALL_RESOLVE_ROUTE,
	CALL_KINDS,
};

/* Which of the coming calls a fault strikes: one of these, or the Nth from 1. */
enum { STRIKE_EVERY = -1, STRIKE_NONE = 0 };

/* Both return false if no call has that name. */
bool adapter_fail(const char *call, long which);
bool adapter_block(const char *call, long which, uint64_t duration_us);

/* Counts a call and applies its faults. If it returns false, errno is ENOMEM. */
bool adapter_admit(enum call call);

void adapter_count_live(enum call call, int change);
void adapter_report(FILE *out);
