/* SPDX-License-Identifier: BSD-3-Clause */

/* The least of hosts. check-link.sh links it as a program and as a shared library. */

#include <stddef.h>

#include <totemiba_ffi.h>

int main (void)
{
	void *buffer = totemiba_buffer_alloc ();

	if (buffer == NULL) {
		return (1);
	}
	totemiba_buffer_release (buffer);

	/* Naming this function brings in the transport, and so every library that it needs. */
	return (totemiba_ring_open_v1 (NULL, NULL, NULL) == NULL ? 0 : 1);
}
