// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * A software InfiniBand adapter for test guests. rdmavt supplies the verbs objects and the user ABI. The device
 * claims qib's driver id, so that libibverbs drives it with its stock ipathverbs provider.
 */
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/utsname.h>

#include "softib.h"

static char *cables[MAX_PORTS] = { "eth0" };
static int cable_count = 1;
module_param_array(cables, charp, &cable_count, 0444);
MODULE_PARM_DESC(cables, "The virtio interface behind each port");

static int mtu = 4096;
module_param(mtu, int, 0444);
MODULE_PARM_DESC(mtu, "The largest MTU that the ports offer");

static int speed = SPEED_QDR;
module_param(speed, int, 0444);
MODULE_PARM_DESC(speed, "The links' speed in units of 10 Gb/s: 1, 2 or 4");

static int first_qp = 0x41;
module_param(first_qp, int, 0444);
MODULE_PARM_DESC(first_qp, "The first queue pair number");

static struct sib_device *adapter;

static int query_port_state(struct rvt_dev_info *rdi, u32 number, struct ib_port_attr *attr)
{
	struct sib_port *port = sib_port(&rdi->ibdev, number);

	attr->lid = port->lid;
	attr->lmc = port->lmc;
	attr->state = port->state;
	attr->phys_state = port->phys;
	attr->max_mtu = port->device->mtu_cap;
	attr->active_mtu = port->mtu;
	attr->active_width = WIDTH_4X;
	attr->active_speed = port->device->speed;
	attr->gid_tbl_len = 1;
	attr->max_vl_num = 1;
	return 0;
}

static int get_guid(struct rvt_dev_info *rdi, struct rvt_ibport *rvp, int index, __be64 *guid)
{
	*guid = container_of(rvp, struct sib_port, rvt)->guid;
	return index ? -EINVAL : 0;
}

/* rdmavt wants a PCI device to log under. A virtio interface has one two levels up. */
static struct pci_dev *get_pci_dev(struct rvt_dev_info *rdi)
{
	return to_pci_dev(sib_port(&rdi->ibdev, 1)->cable->dev.parent->parent);
}

static void send_now(struct rvt_qp *qp)
{
	unsigned long flags;

	spin_lock_irqsave(&qp->s_lock, flags);
	sib_ud_send(qp);
	spin_unlock_irqrestore(&qp->s_lock, flags);
}

static bool send_unlocked(struct rvt_qp *qp) { send_now(qp); return true; }
static bool send_locked(struct rvt_qp *qp) { sib_ud_send(qp); return true; }

static void *admit_qp(struct rvt_dev_info *rdi, struct rvt_qp *qp)
{
	return qp->allowed_ops == IB_OPCODE_UD ? NULL : ERR_PTR(-EOPNOTSUPP);
}

static typeof_member(struct ib_device_ops, reg_user_mr) rvt_reg_user_mr;

/*
 * rdmavt counts a region's users for each CPU, and so waits for an RCU grace period to free it. corosync's own
 * transport frees a hundred regions while it holds the commit token, which would then time out.
 */
static struct ib_mr *reg_user_mr(struct ib_pd *pd, u64 start, u64 length, u64 iova, int access, struct ib_udata *udata)
{
	struct rvt_lkey_table *keys = &ib_to_rvt(pd->device)->lkey_table;
	struct ib_mr *mr = rvt_reg_user_mr(pd, start, length, iova, access, udata);

	if (!IS_ERR(mr))
		percpu_ref_switch_to_atomic(&rcu_dereference_raw(keys->table[mr->lkey >> keys->shift])->refcount, NULL);
	return mr;
}

/* rdmavt insists on these. Sends finish within their post and nothing is connected, so they have nothing to do. */
static void ignore_qp(struct rvt_qp *qp) {}
static void free_qp(struct rvt_dev_info *rdi, struct rvt_qp *qp) {}
static void restart_rc(struct rvt_qp *qp, u32 psn, int wait) {}
static unsigned int free_all_qps(struct rvt_dev_info *rdi) { return 0; }
static int path_mtu(struct rvt_dev_info *rdi, struct rvt_qp *qp, struct ib_qp_attr *attr) { return -EINVAL; }
static u32 qp_mtu(struct rvt_dev_info *rdi, struct rvt_qp *qp, u32 pmtu) { return pmtu; }
static int encode_mtu(u32 bytes) { return ib_mtu_int_to_enum(bytes); }
static int shut_down_port(struct rvt_dev_info *rdi, u32 number) { return -EOPNOTSUPP; }
static int modify_device(struct ib_device *ibdev, int mask, struct ib_device_modify *change) { return -EOPNOTSUPP; }
static const struct attribute_group *no_groups[] = { NULL };

static const struct rvt_driver_provided callbacks = {
	.do_send = send_now,
	.schedule_send = send_locked,
	.schedule_send_no_lock = send_unlocked,
	.query_port_state = query_port_state,
	.get_guid_be = get_guid,
	.get_pci_dev = get_pci_dev,
	.cap_mask_chg = sib_trap_capabilities,
	.qp_priv_alloc = admit_qp,
	.qp_priv_free = free_qp,
	.free_all_qps = free_all_qps,
	.notify_qp_reset = ignore_qp,
	.notify_error_qp = ignore_qp,
	.flush_qp_waiters = ignore_qp,
	.stop_send_queue = ignore_qp,
	.quiesce_qp = ignore_qp,
	.notify_restart_rc = restart_rc,
	.get_pmtu_from_attr = path_mtu,
	.mtu_from_qp = qp_mtu,
	.mtu_to_path_mtu = encode_mtu,
	.shut_down_port = shut_down_port,
};

static const struct ib_device_ops operations = {
	.owner = THIS_MODULE,
	.driver_id = RDMA_DRIVER_QIB,
	.port_groups = no_groups,
	.modify_device = modify_device,
	.process_mad = sib_process_mad,
};

#define DATAGRAM_QPS (BIT(IB_QPT_UD) | BIT(IB_QPT_SMI) | BIT(IB_QPT_GSI))
static const struct rvt_operation_params requests[RVT_OPERATION_MAX] = {
	[IB_WR_SEND] = { .length = sizeof(struct ib_ud_wr), .qpt_support = DATAGRAM_QPS },
	[IB_WR_SEND_WITH_IMM] = { .length = sizeof(struct ib_ud_wr), .qpt_support = BIT(IB_QPT_UD) },
};
static const enum ib_wc_opcode completions[] = { [IB_WR_SEND] = IB_WC_SEND, [IB_WR_SEND_WITH_IMM] = IB_WC_SEND };

static const struct rvt_driver_params limits = {
	.props = {
		.device_cap_flags = IB_DEVICE_BAD_PKEY_CNTR | IB_DEVICE_BAD_QKEY_CNTR | IB_DEVICE_PORT_ACTIVE_EVENT,
		.max_mr_size = ~0ull, .page_size_cap = PAGE_SIZE,
		.max_pd = 1024, .max_ah = 65535, .max_cq = 1024, .max_cqe = 196607,
		.max_qp = 1024, .max_qp_wr = 16383, .max_send_sge = 32, .max_recv_sge = 32,
		.max_mcast_grp = 1024, .max_mcast_qp_attach = 16, .max_total_mcast_qp_attach = 16384,
		.max_pkeys = PKEYS,
	},
	.lkey_table_size = 16,
	.qp_table_size = 256,
	.qpn_inc = 1, .qpn_res_start = 0, .qpn_res_end = 1,
	.npkeys = PKEYS,
	.psn_mask = 0xffffff, .psn_shift = 8, .psn_modify_mask = 0xffffff,
	.core_cap_flags = RDMA_CORE_PORT_IBA_IB,
	.max_mad_size = IB_MGMT_MAD_SIZE,
};

/* The node's GUID is the first cable's MAC followed by 0000. A port's ends in its number instead. */
static __be64 guid(int number)
{
	return cpu_to_be64(ether_addr_to_u64(adapter->ports[0].cable->dev_addr) << 16 | number);
}

static void init_port(struct sib_port *port, int number)
{
	port->device = adapter;
	port->number = number;
	port->guid = guid(number);
	port->state = STATE_DOWN;
	port->phys = PHYS_POLLING;
	port->mtu = adapter->mtu_cap;
	port->pkeys[0] = IB_DEFAULT_PKEY_FULL;
	port->rvt.gid_prefix = cpu_to_be64(0xfe80ull << 48);
	port->rvt.port_cap_flags = IB_PORT_TRAP_SUP | IB_PORT_SL_MAP_SUP | IB_PORT_SYS_IMAGE_GUID_SUP |
				   IB_PORT_CAP_MASK_NOTICE_SUP | IB_PORT_CLIENT_REG_SUP;
	spin_lock_init(&port->lock);
	spin_lock_init(&port->rvt.lock);
	rvt_init_port(&adapter->rvt, &port->rvt, number - 1, port->pkeys);
}

static void release(void)
{
	for (int i = 0; i < cable_count; i++)
		dev_put(adapter->ports[i].cable);
	rvt_dealloc_device(&adapter->rvt);
}

static int __init sib_init(void)
{
	struct rvt_dev_info *rdi = rvt_alloc_device(sizeof(*adapter), cable_count);
	int error;

	if (!rdi)
		return -ENOMEM;
	adapter = container_of(rdi, struct sib_device, rvt);
	adapter->mtu_cap = ib_mtu_int_to_enum(mtu);
	adapter->speed = speed;
	for (int i = 0; i < cable_count; i++) {
		struct net_device *cable = adapter->ports[i].cable = dev_get_by_name(&init_net, cables[i]);

		if (!cable || !cable->dev.parent || cable->mtu < mtu + 128) {
			pr_err("softib: %s must be a virtio interface with an MTU of %d or more\n", cables[i], mtu + 128);
			release();
			return -ENODEV;
		}
		init_port(&adapter->ports[i], i + 1);
	}

	rdi->dparms = limits;
	rdi->dparms.qpn_start = first_qp - 1;
	rdi->dparms.nports = rdi->ibdev.phys_port_cnt = cable_count;
	rdi->dparms.props.sys_image_guid = rdi->ibdev.node_guid = guid(0);
	rdi->driver_f = callbacks;
	rdi->post_parms = requests;
	rdi->wc_opcode = completions;
	rdi->ibdev.dev.parent = &get_pci_dev(rdi)->dev;
	snprintf(rdi->ibdev.node_desc, sizeof(rdi->ibdev.node_desc), "%s softib", init_utsname()->nodename);
	rvt_set_ibdev_name(rdi, "%s%d", "softib", 0);
	ib_set_device_ops(&rdi->ibdev, &operations);

	error = rvt_register_device(rdi);
	if (error) {
		release();
		return error;
	}
	rvt_reg_user_mr = xchg(&rdi->ibdev.ops.reg_user_mr, reg_user_mr);
	for (int i = 0; i < cable_count; i++)
		sib_link_open(&adapter->ports[i]);
	return 0;
}

static int refuse_send(struct rvt_qp *qp, struct rvt_swqe *wqe, bool *call_send)
{
	return -ENETDOWN;
}

static void unregister(void)
{
	static bool done;

	if (done)
		return;
	done = true;
	/* Otherwise ib_sa would wait 12 s for answers as it leaves its multicast groups. */
	adapter->rvt.driver_f.setup_wqe = refuse_send;
	for (int i = 0; i < cable_count; i++)
		sib_link_close(&adapter->ports[i]);
	rvt_unregister_device(&adapter->rvt);
}

/* A write takes the adapter away, as rmmod cannot while it is in use. It waits for the users. */
static int set_remove(const char *value, const struct kernel_param *parameter)
{
	if (!adapter)
		return -ENODEV;
	unregister();
	return 0;
}
module_param_call(remove, set_remove, NULL, NULL, 0200);

static void __exit sib_exit(void)
{
	unregister();
	release();
}

module_init(sib_init);
module_exit(sib_exit);
MODULE_DESCRIPTION("Software InfiniBand adapter for tests");
MODULE_LICENSE("Dual BSD/GPL");
