/*
 * Answers each line of statistics' names with a line of JSON that has their values, or null for a
 * name that the daemon lacks. It stays connected, because starting corosync-cmapctl beside a loaded
 * ring takes an emulated guest seconds.
 */
#include <corosync/cmap.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_value(cmap_handle_t handle, const char *name)
{
	uint64_t value;
	cs_error_t result;

	do
		result = cmap_get_uint64(handle, name, &value);
	while (result == CS_ERR_TRY_AGAIN);
	if (result == CS_OK)
		printf("%" PRIu64, value);
	else if (result == CS_ERR_NOT_EXIST)
		printf("null");
	else
		errx(1, "cannot read %s: error %d", name, result);
}

int main(void)
{
	cmap_handle_t handle;
	cs_error_t result = cmap_initialize_map(&handle, CMAP_MAP_STATS);
	char line[1024];

	if (result != CS_OK)
		errx(1, "cannot connect to corosync: error %d", result);
	while (fgets(line, sizeof(line), stdin)) {
		const char *separator = "";

		printf("[");
		for (char *name = strtok(line, " \n"); name; name = strtok(NULL, " \n")) {
			printf("%s", separator);
			print_value(handle, name);
			separator = ",";
		}
		printf("]\n");
		fflush(stdout);
	}
	return 0;
}
