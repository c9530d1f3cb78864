/* SPDX-License-Identifier: BSD-3-Clause */

#pragma once

#include <stdint.h>

typedef uint64_t hdb_handle_t;
