/* SPDX-License-Identifier: BSD-3-Clause */

/* Each runs one file's tests, and returns how many failed. */
#pragma once

int test_arguments(void);
int test_beside_knet(void);
int test_configuration(void);
int test_finalize(void);
int test_reentry(void);
int test_ring_interface(void);
int test_self_delivery(void);
int test_status(void);
int test_threads(void);
int test_timers(void);
int test_validation(void);
int test_worker_signals(void);

int test_device_startup(void);
int test_device_traffic(void);
int test_worker_priority(void);
