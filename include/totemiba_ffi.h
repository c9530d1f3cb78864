/* SPDX-License-Identifier: BSD-3-Clause */

#ifndef TOTEMIBA_FFI_H_DEFINED
#define TOTEMIBA_FFI_H_DEFINED

/* Generated from src/ffi by `cargo xtask header`. Do not edit. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The host defines this, so that our prototypes and its own can be compared. */
struct totem_ip_address;

/**
 * The size of `struct totem_ip_address`, which the glue checks against the host's.
 */
#define TOTEMIBA_ADDRESS_BYTES 22

/**
 * The offset of `family` in `struct totem_ip_address`.
 */
#define TOTEMIBA_ADDRESS_FAMILY_OFFSET 4

/**
 * The offset of `addr` in `struct totem_ip_address`.
 */
#define TOTEMIBA_ADDRESS_ADDR_OFFSET 6

/**
 * One of our own settings, as the host's configuration spells it.
 */
struct totemiba_setting {
    /**
     * The key without its section, as in `iba_pin_broadcast`.
     */
    const char *key;
    const char *value;
};

/**
 * The host's configuration of one ring. Only `send_failures` is used after the call.
 */
struct totemiba_config {
    /**
     * The host's major version: 1, 2 or 3.
     */
    unsigned int host_major;
    /**
     * Identifies the node: rings with the same value belong together. It is never dereferenced.
     */
    const void *node;
    /**
     * Which of the host's `ring_count` redundant rings this is; 0 of 1 on corosync 3.
     */
    unsigned int ring_number;
    unsigned int ring_count;
    /**
     * The configured address or network, with the configured node id or 0.
     */
    const struct totem_ip_address *bindnet;
    const struct totem_ip_address *group;
    /**
     * `mcastport`, in host order.
     */
    uint16_t port;
    /**
     * Corosync 3's link 1, which is our alternate path. The address is NULL if there is none.
     */
    const struct totem_ip_address *link1_address;
    const struct totem_ip_address *link1_group;
    uint16_t link1_port;
    /**
     * Corosync 3's `link_mode`, or NULL.
     */
    const char *link_mode;
    /**
     * The `net_mtu` that the transport is given, after totempg has subtracted its headers.
     */
    unsigned int net_mtu;
    /**
     * The host's `FRAME_SIZE_MAX`.
     */
    unsigned int frame_size_max;
    /**
     * The host's `PROCESSOR_COUNT_MAX`.
     */
    unsigned int processor_count_max;
    unsigned int window_size;
    unsigned int max_messages;
    /**
     * Whether the configuration asks for a cipher or a hash.
     */
    bool protection_requested;
    const uint8_t *authkey;
    size_t authkey_length;
    /**
     * Whether to ignore nodes that are not in the nodelist, if there is one.
     */
    bool block_unlisted;
    /**
     * Corosync 3's `totem.iba_*` and `totem.ip_dscp`, and with two links
     * `totem.interface.N.knet_link_priority`. Older hosts pass none, and a file is read.
     */
    const struct totemiba_setting *settings;
    size_t setting_count;
    /**
     * The host's `continuous_sendmsg_failures`, or NULL if it has none.
     */
    uint32_t *send_failures;
};

/**
 * The host's services, none of which may be NULL. Each gets the `glue` pointer that the ring was
 * opened with. All but `log` are called on the loop's thread, unless the host itself sets a token
 * target from another thread.
 */
struct totemiba_host {
    /**
     * Calls `totemiba_ring_readable` while `fd` is readable. Returns 0 on success.
     */
    int (*watch)(void *glue, int fd);
    void (*unwatch)(void *glue, int fd);
    /**
     * Calls `totemiba_ring_timer` once. No timer is pending at the call. Returns 0 on success.
     */
    int (*start_timer)(void *glue, unsigned int ms);
    /**
     * Cancels the timer. It is called only while the timer is pending.
     */
    void (*cancel_timer)(void *glue);
    /**
     * `level` is syslog's. `text` is not empty, and shorter than 1024 bytes.
     */
    void (*log)(void *glue, int level, const char *text);
    /**
     * Finds this node's address and id, whether or not its interface is up. Returns 0 if the
     * address exists. It never reports a fallback such as 127.0.0.1.
     */
    int (*local_address)(void *glue, struct totem_ip_address *address);
    /**
     * Copies up to `room` of the addresses and node ids that are now configured for corosync 3's
     * `link`, or on older hosts for this ring, where `link` is 0. Returns how many it copied.
     */
    size_t (*nodelist)(void *glue, unsigned int link, struct totem_ip_address *nodes, size_t room);
    /**
     * The current token timeout, which a reload can change.
     */
    unsigned int (*token_timeout_ms)(void *glue);
    /**
     * Delivers a message. `from` is the sender if the fabric reports it, and otherwise the group.
     */
    void (*deliver)(void *glue,
                    const void *message,
                    unsigned int length,
                    const struct totem_ip_address *from);
    /**
     * Reports this node's address. On corosync 3 the glue reports link 1's configured one too.
     */
    void (*iface_change)(void *glue, const struct totem_ip_address *address);
    void (*target_set_completed)(void *glue);
};

/**
 * The further services of a host that runs knet, none of which may be NULL. Beside knet,
 * `totemiba_host`'s `nodelist` is asked about any link, and its `local_address`, `iface_change` and
 * `target_set_completed` are never called.
 */
struct totemiba_knet_host {
    /**
     * Has knet send a token to its target. It may write to the message.
     */
    void (*token_send)(void *glue, void *message, unsigned int length);
    /**
     * Adds or removes a statistic, which the host may read during the call.
     */
    void (*stat_add)(const char *name);
    void (*stat_remove)(const char *name);
};

/**
 * What RDMA takes over from one of knet's links.
 */
struct totemiba_knet_link {
    /**
     * `mcastport`, in host order.
     */
    uint16_t port;
    /**
     * `mcastaddr` as the configuration spells it, or NULL.
     */
    const char *mcastaddr;
};

/**
 * The configuration of corosync 3 with `transport: knet`. Nothing in it is used after the call.
 */
struct totemiba_knet_config {
    /**
     * Its addresses, groups and ports are ignored.
     */
    const struct totemiba_config *totem;
    unsigned int node_id;
    /**
     * NULL if there is none.
     */
    const char *cluster_name;
    /**
     * The links in the order of their numbers, configured or not.
     */
    const struct totemiba_knet_link *links;
    size_t link_count;
};

/**
 * The keys of corosync.conf's `totem`, `nodelist` and `nozzle` sections.
 */
struct totemiba_file {
    /**
     * Here each key has its whole name in cmap, as in `totem.interface.0.ttl`.
     */
    const struct totemiba_setting *keys;
    size_t key_count;
};

/**
 * Writes a line to the host's log. `level` is syslog's.
 */
typedef void (*totemiba_log_fn)(int level, const char *text);

/**
 * Sends a token to the current target, behind all batched multicasts. While the target is being
 * resolved the latest token waits for it. Returns -1 if the token is dropped.
 */
int totemiba_token_send(void *context, const void *msg, unsigned int msg_len);

/**
 * Multicasts a message at once. The local node receives it too, later and exactly once, even if
 * the send fails and -1 is returned. Any thread may call this.
 */
int totemiba_mcast_flush_send(void *context, const void *msg, unsigned int msg_len);

/**
 * As `totemiba_mcast_flush_send`, but batches the message until the next flush or token.
 */
int totemiba_mcast_noflush_send(void *context, const void *msg, unsigned int msg_len);

/**
 * Delivers the pending multicasts, but no token. Joins wait for the loop.
 */
int totemiba_recv_flush(void *context);

/**
 * Posts the batched multicasts. Inside `deliver_fn` the post can wait until that returns.
 */
int totemiba_send_flush(void *context);

/**
 * Discards the pending multicasts. Returns 1 if there were any, and otherwise 0. It never returns
 * -1, on which the host would retry for ever.
 */
int totemiba_recv_mcast_empty(void *context);

/**
 * Reports a lost token: stops resolving its target, and checks the port and the queue pairs.
 */
int totemiba_iface_check(void *context);

/**
 * Sets the number of nodes in the ring. A node that is alone checks its port every second.
 */
int totemiba_processor_count_set(void *context, int processor_count);

/**
 * Chooses where tokens go, and calls `target_set_completed` before it returns.
 */
int totemiba_token_target_set(void *context, const struct totem_ip_address *token_target);

/**
 * This node's address as text, or the configured one until it is known. Never NULL, never freed.
 */
const char *totemiba_iface_print(void *context);

/**
 * Copies this node's address. Returns -1 until it is known.
 */
int totemiba_iface_get(void *context, struct totem_ip_address *addr);

/**
 * Waits briefly for the last sends to leave, then releases the timer, the descriptors, the
 * thread and all fabric resources. The context stays safe to pass, since corosync 1.4's other
 * threads may still do so. Call it on the loop's thread.
 */
int totemiba_finalize(void *context);

/**
 * Allocates a buffer for the largest frame that can be delivered, plus the header that recovery
 * wraps it in. Returns NULL if memory is short.
 */
void *totemiba_buffer_alloc(void);

/**
 * Frees a buffer from `totemiba_buffer_alloc`. NULL is ignored.
 */
void totemiba_buffer_release(void *ptr);

/**
 * Opens a ring. Call it on the loop's thread. The ring starts from the loop, and retries there
 * while a device or address is missing. Returns the context, or NULL after logging why the
 * configuration cannot work. `glue` must stay valid for the life of the process.
 *
 * The name's version changes with the structures, so a mismatched glue and archive fail to link.
 */
void *totemiba_ring_open_v1(const struct totemiba_config *config,
                            const struct totemiba_host *host,
                            void *glue);

/**
 * The `glue` pointer that the ring was opened with; NULL for a NULL context.
 */
void *totemiba_ring_glue(void *context);

/**
 * Handles the watched descriptor's becoming readable. Only the loop may call it, never a callback.
 */
void totemiba_ring_readable(void *context);

/**
 * Handles the expiry of the host's timer. Only the loop may call it, never a callback.
 */
void totemiba_ring_timer(void *context);

/**
 * The largest `net_mtu`, no more than the configured one, whose recovery frames fit the port.
 * It is settled when the ring is opened. `UINT_MAX` for a NULL context.
 */
unsigned int totemiba_ring_net_mtu(void *context);

/**
 * The MTU of a path's port, or 0 while the path has no active port.
 */
unsigned int totemiba_ring_port_mtu(void *context, unsigned int path);

/**
 * Whether a path works between this node and a listed one. For this node's own id, only the local
 * port's state counts.
 */
bool totemiba_ring_reaches(void *context, unsigned int nodeid, unsigned int path);

/**
 * The largest datagram that gets to a node on a path, or 0 if that is not known.
 */
unsigned int totemiba_ring_datagram_limit(void *context, unsigned int nodeid, unsigned int path);

/**
 * Returns 0 if frames are protected as asked, and otherwise logs why not and returns -1.
 */
int totemiba_ring_crypto_set(void *context, bool protect);

/**
 * Compares a configuration that is about to be reloaded with the running one. Returns 0 if it
 * can be applied, and otherwise logs the keys that cannot and returns -1.
 */
int totemiba_ring_check_reload(void *context, const struct totemiba_config *config);

/**
 * Applies a configuration that `totemiba_ring_check_reload` has passed and the host has made its
 * own. Returns 0, or logs why it cannot and returns -1. Call it on the loop's thread.
 *
 * Call it once after opening the ring too. Until then, that check refuses every change that only
 * this function applies.
 */
int totemiba_ring_reconfigure(void *context, const struct totemiba_config *config);

/**
 * Sizes the queues for these values of Totem's, on a host that can change them at any time. Returns
 * 0, or -1 if the ring is not open. Call it on the loop's thread.
 */
int totemiba_ring_resize(void *context, unsigned int window_size, unsigned int max_messages);

/**
 * As `totemiba_token_target_set`, by node id. For a node that has no address it logs that, drops
 * the tokens, and returns -1.
 */
int totemiba_ring_target_node(void *context, unsigned int nodeid);

/**
 * The name of a statistic, such as `link0.frames_sent`, or NULL beyond the last. It is never
 * freed. The list is that of the ring's first paths.
 */
const char *totemiba_ring_stat_name(void *context, unsigned int index);

/**
 * Calls `add` with the name of each statistic, such as `node2.link0.reachable`, of each peer that
 * the nodelist has gained since the last call, and `remove` for each that it has lost. It does the
 * same for a link that a reload has added or removed. A name lasts only for its callback, which may
 * read the statistic. Does nothing if either callback is NULL.
 */
void totemiba_ring_peer_stats_update(void *context,
                                     void (*add)(const char *name),
                                     void (*remove)(const char *name));

/**
 * Reads a statistic. Returns -1, and leaves `value` alone, if there is none of that name.
 */
int totemiba_ring_stat(void *context, const char *name, uint64_t *value);

/**
 * Resets the host's counters to zero. Those of `totemiba-ctl status` are not reset.
 */
void totemiba_ring_stats_clear(void *context);

/**
 * Starts to follow the ring that knet is about to form, with RDMA closed. Returns the context, or
 * NULL if an argument or a service is NULL. `glue` must stay valid for the life of the process.
 *
 * The context also serves `totemiba_ring_readable`, `totemiba_ring_timer`, `totemiba_ring_stat`,
 * `totemiba_ring_stats_clear`, `totemiba_recv_flush`, `totemiba_send_flush` and `totemiba_finalize`.
 */
void *totemiba_beside_open_v1(const struct totemiba_config *config,
                              const struct totemiba_host *host,
                              const struct totemiba_knet_host *knet,
                              void *glue);

/**
 * Takes the configuration, at the start and after each reload. It never fails: what is wrong is
 * logged, and knet carries the ring. Returns whether RDMA is asked for, and so whether
 * `totemiba_buffer_alloc` may be used.
 */
bool totemiba_beside_configure(void *context, const struct totemiba_knet_config *config);

/**
 * Takes each message that the host passes to `token_send`. Returns false if knet must send it.
 */
bool totemiba_beside_token_send(void *context, const void *msg, unsigned int msg_len);

/**
 * As `totemiba_beside_token_send`, for `mcast_flush_send`.
 */
bool totemiba_beside_mcast_flush_send(void *context, const void *msg, unsigned int msg_len);

/**
 * As `totemiba_beside_token_send`, for `mcast_noflush_send`.
 */
bool totemiba_beside_mcast_noflush_send(void *context, const void *msg, unsigned int msg_len);

/**
 * Takes each message that knet has received, and may deliver earlier data from RDMA. Returns false
 * if the host must not be given the message, as when RDMA has brought it first.
 */
bool totemiba_beside_admit(void *context, const void *msg, unsigned int msg_len);

/**
 * With `transport: iba`, checks a file's keys before the host has read them. `running` is the last
 * file that was taken, or NULL at start. Returns 0, or logs what is refused and returns -1.
 */
int totemiba_file_check(const struct totemiba_file *file,
                        const struct totemiba_file *running,
                        totemiba_log_fn log);

/**
 * Logs a warning for each key that has no effect, unless `running` drew it too.
 */
void totemiba_file_warn(const struct totemiba_file *file,
                        const struct totemiba_file *running,
                        bool is_knet,
                        totemiba_log_fn log);

/**
 * Returns 0 if `totemiba_ring_open_v1` takes this configuration of a node that is in a nodelist.
 * Otherwise it logs why not, and returns -1.
 */
int totemiba_ring_test(const struct totemiba_config *config, totemiba_log_fn log);

/**
 * Logs what `totemiba_beside_configure` would find wrong. `own` has this node's address and id on
 * each of the `link_count` links, with the family 0 where it has none.
 */
void totemiba_beside_test(const struct totemiba_knet_config *config,
                          const struct totem_ip_address *own,
                          totemiba_log_fn log);

/**
 * Writes corosync's default `mcastaddr` for a link to `group`, unless a pointer is NULL.
 */
void totemiba_derive_group(const char *cluster_name,
                           unsigned int link,
                           bool ipv6,
                           struct totem_ip_address *group);

#endif  /* TOTEMIBA_FFI_H_DEFINED */
