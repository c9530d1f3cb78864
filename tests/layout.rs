//! Compares rdma-sys with the C headers: every structure, field and constant that we use.
//!
//! Some of its structures are written by hand, and the rest depend on the version of libclang.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt::Write;
use std::mem::offset_of;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use rdma_sys::*;
use totemiba::fabric::verbs::abi;
use totemiba::fabric::{GRH_BYTES, UDP_QKEY};

/// A C expression, and what Rust takes its value to be.
type Claim = (String, usize);

/// Size and alignment, then each field's offset and size.
macro_rules! layouts {
    ($($kind:ident $name:ident { $($($field:ident).+),* })*) => {{
        let mut claims = Vec::new();
        $(
            let c_type = concat!(stringify!($kind), " ", stringify!($name));
            claims.push((format!("sizeof({c_type})"), size_of::<$name>()));
            claims.push((format!("_Alignof({c_type})"), align_of::<$name>()));
            $(
                let field = stringify!($($field).+);
                // Never called: it only names the field's type.
                #[allow(unsafe_code, unused_unsafe)]
                // SAFETY: no field is read.
                let size = size_of_field(|value: &$name| unsafe { &raw const value.$($field).+ });
                claims.push((format!("offsetof({c_type}, {field})"), offset_of!($name, $($field).+)));
                claims.push((format!("sizeof((({c_type} *)0)->{field})"), size));
            )*
        )*
        claims
    }};
}

fn size_of_field<S, F>(_: fn(&S) -> *const F) -> usize {
    size_of::<F>()
}

macro_rules! constants {
    ($($group:ident { $($name:ident $(.$bits:tt)?),* })*) => {
        vec![$($((stringify!($name).to_owned(), $group::$name $(.$bits)? as usize),)*)*]
    };
}

fn structures() -> Vec<Claim> {
    layouts! {
        union ibv_gid { raw }
        struct ibv_ah_attr {
            grh.dgid, grh.flow_label, grh.sgid_index, grh.hop_limit, grh.traffic_class,
            dlid, sl, src_path_bits, static_rate, is_global, port_num
        }
        struct ibv_global_route {}
        struct ibv_async_event { element.cq, element.qp, element.port_num, event_type }
        struct ibv_comp_channel { fd }
        struct ibv_context {
            device, ops.poll_cq, ops.req_notify_cq, ops.post_send, ops.post_recv,
            async_fd, abi_compat
        }
        struct ibv_cq { context, cq_context }
        struct ibv_device { transport_type }
        struct ibv_grh {}
        struct ibv_mr { lkey }
        struct ibv_port_attr { state, active_mtu, gid_tbl_len, lid, link_layer }
        struct ibv_qp { context, qp_num }
        struct ibv_qp_attr { qp_state, pkey_index, sq_psn }
        struct ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data }
        struct ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, sq_sig_all }
        struct ibv_recv_wr { wr_id, next, sg_list, num_sge }
        struct ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags,
            wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey
        }
        struct ibv_sge { addr, length, lkey }
        struct ibv_wc { wr_id, status, byte_len, src_qp, wc_flags, slid, sl, dlid_path_bits }
        struct rdma_cm_event { id, event, status, param.ud }
        struct rdma_cm_id { verbs, context, route.addr.addr.ibaddr.sgid, port_num }
        struct rdma_conn_param { private_data, private_data_len, qp_num }
        struct rdma_event_channel { fd }
        struct rdma_ud_param { private_data, private_data_len, ah_attr, qp_num, qkey }
    }
}

fn enumerations() -> Vec<Claim> {
    constants! {
        ibv_access_flags { IBV_ACCESS_LOCAL_WRITE.0 }
        ibv_event_type {
            IBV_EVENT_CQ_ERR, IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
            IBV_EVENT_DEVICE_FATAL, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_PORT_ERR, IBV_EVENT_LID_CHANGE,
            IBV_EVENT_PKEY_CHANGE, IBV_EVENT_SM_CHANGE, IBV_EVENT_CLIENT_REREGISTER,
            IBV_EVENT_GID_CHANGE
        }
        ibv_mtu { IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096 }
        ibv_port_state { IBV_PORT_ACTIVE, IBV_PORT_ACTIVE_DEFER }
        ibv_qp_attr_mask { IBV_QP_STATE.0, IBV_QP_SQ_PSN.0 }
        ibv_qp_state {
            IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQE, IBV_QPS_ERR
        }
        ibv_qp_type { IBV_QPT_UD }
        ibv_send_flags { IBV_SEND_SIGNALED.0, IBV_SEND_SOLICITED.0, IBV_SEND_INLINE.0 }
        ibv_transport_type { IBV_TRANSPORT_IB, IBV_TRANSPORT_UNSPECIFIED }
        ibv_wc_flags { IBV_WC_GRH.0 }
        ibv_wr_opcode { IBV_WR_SEND }
        rdma_cm_event_type {
            RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_ADDR_ERROR, RDMA_CM_EVENT_ROUTE_RESOLVED,
            RDMA_CM_EVENT_ROUTE_ERROR, RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_CONNECT_ERROR,
            RDMA_CM_EVENT_UNREACHABLE, RDMA_CM_EVENT_REJECTED, RDMA_CM_EVENT_ESTABLISHED,
            RDMA_CM_EVENT_DEVICE_REMOVAL, RDMA_CM_EVENT_MULTICAST_JOIN,
            RDMA_CM_EVENT_MULTICAST_ERROR, RDMA_CM_EVENT_ADDR_CHANGE
        }
        rdma_port_space { RDMA_PS_UDP, RDMA_PS_IPOIB }
    }
}

fn our_own_definitions() -> Vec<Claim> {
    [
        ("AF_IB", libc::AF_IB as usize),
        ("IBV_LINK_LAYER_ETHERNET", abi::LINK_LAYER_ETHERNET.into()),
        ("IBV_WC_SUCCESS", 0),
        ("RDMA_UDP_QKEY", UDP_QKEY as usize),
        (
            "offsetof(struct sockaddr_ib, sib_addr)",
            abi::SOCKADDR_IB_GID_OFFSET,
        ),
        ("sizeof(struct ibv_grh)", GRH_BYTES),
    ]
    .map(|(expression, value)| (expression.to_owned(), value))
    .into()
}

/// Compiles and runs a program that prints each expression.
fn values_in_c(name: &str, claims: &[Claim]) -> Vec<usize> {
    let mut source = String::new();
    for header in ["stddef.h", "stdio.h", "infiniband/ib.h", "rdma/rdma_cma.h"] {
        writeln!(source, "#include <{header}>").unwrap();
    }
    source += "int main(void) {\n";
    for (expression, _) in claims {
        writeln!(source, "printf(\"%zu\\n\", (size_t)({expression}));").unwrap();
    }
    source += "}\n";

    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("layout-{name}"));
    let source_file = program.with_extension("c");
    fs::write(&source_file, source).unwrap();
    let compiler = env::var_os("CC").unwrap_or(OsString::from("cc"));
    output_of(
        Command::new(compiler)
            .arg(source_file)
            .arg("-o")
            .arg(&program),
    );
    output_of(&mut Command::new(program))
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn assert_c_agrees(name: &str, claims: &[Claim]) {
    let values = values_in_c(name, claims);
    assert_eq!(values.len(), claims.len());
    let disagreements: Vec<_> = (claims.iter().zip(values))
        .filter(|((_, in_rust), in_c)| in_rust != in_c)
        .map(|((expression, in_rust), in_c)| format!("{expression}: C {in_c}, Rust {in_rust}"))
        .collect();
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

/// Adds each verbs or rdma_cm constant that the code under `path` names outside a comment.
fn find_constants(path: &Path, found: &mut BTreeSet<String>) {
    if path.is_dir() {
        for entry in fs::read_dir(path).unwrap() {
            find_constants(&entry.unwrap().path(), found);
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path).unwrap();
        let constants = (source.lines())
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| line.split(|it: char| !it.is_alphanumeric() && it != '_'))
            .filter(|word| word.starts_with("IBV_") || word.starts_with("RDMA_"));
        found.extend(constants.map(str::to_owned));
    }
}

#[test]
fn every_constant_that_the_source_names_is_compared() {
    let mut named = BTreeSet::new();
    for folder in ["src", "ctl/src"] {
        find_constants(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join(folder),
            &mut named,
        );
    }
    assert!(named.contains("IBV_WR_SEND"), "the search finds nothing");
    for (compared, _) in enumerations().into_iter().chain(our_own_definitions()) {
        named.remove(&compared);
    }
    assert!(named.is_empty(), "add {named:?} to enumerations()");
}

#[test]
fn structures_are_laid_out_as_in_c() {
    assert_c_agrees("structures", &structures());
}

#[test]
fn enumerations_have_their_c_values() {
    assert_c_agrees("enumerations", &enumerations());
}

#[test]
fn what_the_bindings_lack_matches_the_headers() {
    assert_c_agrees("own", &our_own_definitions());
}
