/* SPDX-License-Identifier: BSD-3-Clause */

#include "log.h"

#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "rule.h"

#define SUBSYSTEM 21
#define MAX_LINES 128
/* corosync 1.4 overruns a buffer with a longer line. */
#define LINE_BYTES 2048

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	int count;
	struct {
		int level;
		char text[LINE_BYTES];
	} lines[MAX_LINES];
} *book;

void log_clear(void)
{
	if (book == NULL)
		book = mmap(NULL, sizeof(*book), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	RULE(book != MAP_FAILED, "there is memory for the log");
	book->count = 0;
}

void log_record(int level, const char *text)
{
	RULE(text[0] != '\0' && strlen(text) < LINE_BYTES, "a line is neither empty nor too long");
	RULE(level >= LOG_ERR && level <= LOG_DEBUG, "the level is syslog's");
	pthread_mutex_lock(&lock);
	RULE(book->count < MAX_LINES, "the log is not flooded");
	book->lines[book->count].level = level;
	strcpy(book->lines[book->count++].text, text);
	pthread_mutex_unlock(&lock);
}

#if STAND_IN_MAJOR == 1
static void log_printf(unsigned int record, const char *function, const char *file, int line,
		       const char *format, ...)
{
	int level = record & 7, subsystem = record >> 3 & 0xFF;

	RULE(record >> 11 == 0x1FFFFF, "the record is meant for the log");
#else
static void log_printf(int level, int subsystem, const char *function, const char *file, int line,
		       const char *format, ...)
{
#endif
	char text[LINE_BYTES + 1];
	va_list arguments;

	RULE(subsystem == SUBSYSTEM, "the subsystem is the configured one");
	RULE(strcmp(file, "totemiba.c") == 0, "the file name selects Totem's subsystem");
	RULE(function != NULL && line > 0, "the call site is named");
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	log_record(level, text);
}

struct totem_logging_configuration log_configuration(void)
{
	return (struct totem_logging_configuration){ SUBSYSTEM, log_printf };
}

int log_count(int level, const char *part)
{
	int count = 0;

	pthread_mutex_lock(&lock);
	for (int i = 0; i < book->count; i++)
		count += book->lines[i].level == level && strstr(book->lines[i].text, part) != NULL;
	pthread_mutex_unlock(&lock);
	return count;
}

void log_dump(void)
{
	for (int i = 0; i < book->count; i++)
		fprintf(stderr, "log <%d> %s\n", book->lines[i].level, book->lines[i].text);
}
