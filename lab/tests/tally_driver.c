/*
 * Feeds the CPG client's checker one made-up message for each argument, and prints its counts.
 * An argument is SENDER:SEQUENCE:LENGTH, then `f` to flip the last bit or `t` to lose the last byte.
 */
#include <stdio.h>

#include "../guest/payload.h"
#include "../guest/tally.h"

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		uint8_t message[4096];
		unsigned sender, sequence;
		size_t length;
		char damage = 0;

		if (sscanf(argv[i], "%u:%u:%zu%c", &sender, &sequence, &length, &damage) < 3 ||
		    length == 0 || length > sizeof(message))
			return 2;
		payload_fill(message, length, sender, sequence);
		message[length - 1] ^= damage == 'f';
		tally_message(sender, message, length - (damage == 't'), 0);
	}
	printf("{");
	tally_print(0);
	printf("}\n");
	return 0;
}
