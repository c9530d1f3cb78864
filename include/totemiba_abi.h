/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Ties an archive that was built with COROSYNC_SRC to hosts of the same ABI.
 *
 * Every corosync 1.4 and 2.x uses the same symbol names, but prototypes and
 * layouts differ, so the wrong archive would link and then crash. Compile the
 * host's Totem library with `-include totemiba_abi.h`. That switches its iba
 * transport on, and defines a symbol whose name spells out the host's ABI. The
 * glue in the archive refers to the name that its own tree gave.
 */
#ifndef TOTEMIBA_ABI_H_DEFINED
#define TOTEMIBA_ABI_H_DEFINED

#include <config.h>

#include <stddef.h>

#include "totemiba.h"

#ifndef HAVE_RDMA
#define HAVE_RDMA 1
#endif

#ifdef QB_LOOP_H_DEFINED
#define TOTEMIBA_ABI_MAJOR 2
#define TOTEMIBA_ABI_CRYPTO offsetof (struct totem_config, crypto_cipher_type)
#else
#define TOTEMIBA_ABI_MAJOR 1
#define TOTEMIBA_ABI_CRYPTO offsetof (struct totem_config, secauth)
#endif

#ifdef MAX_NO_CONT_SENDMSG_FAILURES
#define TOTEMIBA_ABI_STATS offsetof (totemsrp_stats_t, continuous_sendmsg_failures)
#else
#define TOTEMIBA_ABI_STATS 0
#endif

/*
 * The preprocessor cannot paste a sizeof into a name, but the assembler can be
 * handed one.
 */
#define TOTEMIBA_ABI_NAME \
	"totemiba_abi_h_of_corosync%c0_stats%c1_config%c2_%c3_%c4_%c5_%c6_interface%c7_frame%c8"

#define TOTEMIBA_ABI_ASM(text) __asm__ volatile (text : : \
	"i" (TOTEMIBA_ABI_MAJOR), \
	"i" (TOTEMIBA_ABI_STATS), \
	"i" (sizeof (struct totem_config)), \
	"i" (offsetof (struct totem_config, totem_logging_configuration.log_subsys_id)), \
	"i" (offsetof (struct totem_config, net_mtu)), \
	"i" (offsetof (struct totem_config, window_size)), \
	"i" (TOTEMIBA_ABI_CRYPTO), \
	"i" (sizeof (struct totem_interface)), \
	"i" (FRAME_SIZE_MAX))

#ifdef TOTEMIBA_GLUE_IN_ARCHIVE

extern const volatile char totemiba_host_abi;

static inline void totemiba_abi_require (void)
{
	TOTEMIBA_ABI_ASM (
		".hidden " TOTEMIBA_ABI_NAME "\n"
		".set totemiba_host_abi, " TOTEMIBA_ABI_NAME);
	(void)totemiba_host_abi;
}

#else

/* Weak, since many files define it; guarded, since LTO may merge them. */
static void __attribute__((used)) totemiba_abi_provide (void)
{
	TOTEMIBA_ABI_ASM (
		".ifndef " TOTEMIBA_ABI_NAME "\n"
		".weak " TOTEMIBA_ABI_NAME "\n"
		".hidden " TOTEMIBA_ABI_NAME "\n"
		".pushsection .rodata\n"
		TOTEMIBA_ABI_NAME ": .byte 0\n"
		".popsection\n"
		".endif");
}

#endif /* TOTEMIBA_GLUE_IN_ARCHIVE */

#endif /* TOTEMIBA_ABI_H_DEFINED */
