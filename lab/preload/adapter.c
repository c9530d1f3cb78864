#include "adapter.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

static const char *const names[CALL_KINDS] = {
	[CALL_CHANNEL] = "Channel",
	[CALL_ID] = "Id",
	[CALL_PD] = "Pd",
	[CALL_COMP_CHANNEL] = "CompChannel",
	[CALL_CQ] = "Cq",
	[CALL_MR] = "Mr",
	[CALL_QP] = "Qp",
	[CALL_AH] = "Ah",
	[CALL_ATTACH] = "Attach",
	[CALL_RESOLVE_ROUTE] = "ResolveRoute",
};

static struct account {
	long calls, live, failed, blocked;
	long fail_which, block_which;
	uint64_t block_us;
} accounts[CALL_KINDS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct account *account_named(const char *name)
{
	for (int call = 0; call < CALL_KINDS; call++)
		if (strcmp(names[call], name) == 0)
			return &accounts[call];
	return NULL;
}

bool adapter_fail(const char *call, long which)
{
	struct account *account = account_named(call);

	if (!account)
		return false;
	pthread_mutex_lock(&lock);
	account->fail_which = which;
	pthread_mutex_unlock(&lock);
	return true;
}

bool adapter_block(const char *call, long which, uint64_t duration_us)
{
	struct account *account = account_named(call);

	if (!account)
		return false;
	pthread_mutex_lock(&lock);
	account->block_which = which;
	account->block_us = duration_us;
	pthread_mutex_unlock(&lock);
	return true;
}

static bool strikes_now(long *which)
{
	return *which == STRIKE_EVERY || (*which > 0 && --*which == 0);
}

static void sleep_us(uint64_t duration_us)
{
	struct timespec left = { duration_us / 1000000, duration_us % 1000000 * 1000 };

	while (nanosleep(&left, &left) != 0 && errno == EINTR)
		;
}

bool adapter_admit(enum call call)
{
	struct account *account = &accounts[call];

	pthread_mutex_lock(&lock);
	bool fails = strikes_now(&account->fail_which);
	bool blocks = strikes_now(&account->block_which);
	uint64_t block_us = account->block_us;
	account->calls++;
	account->failed += fails;
	account->blocked += blocks;
	pthread_mutex_unlock(&lock);

	if (blocks)
		sleep_us(block_us);
	if (fails)
		errno = ENOMEM;
	return !fails;
}

void adapter_count_live(enum call call, int change)
{
	pthread_mutex_lock(&lock);
	accounts[call].live += change;
	pthread_mutex_unlock(&lock);
}

void adapter_report(FILE *out)
{
	pthread_mutex_lock(&lock);
	fputs("\"calls\":{", out);
	for (int call = 0; call < CALL_KINDS; call++) {
		const struct account *account = &accounts[call];

		fprintf(out, "%s\"%s\":{\"made\":%ld,\"live\":%ld,\"failed\":%ld,\"blocked\":%ld}",
			call ? "," : "", names[call], account->calls, account->live, account->failed,
			account->blocked);
	}
	fputs("}", out);
	pthread_mutex_unlock(&lock);
}
