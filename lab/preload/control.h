/* Takes commands from the test, and answers with reports. */
#pragma once

/*
 * Starts listening, the first time that it is called. That is left until the program first uses
 * RDMA, by when a daemon has done its forking and closed the descriptors that it does not know.
 */
void control_start(void);
