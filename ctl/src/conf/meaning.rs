//! Interprets corosync.conf as corosync does, and validates the result as the transport does.

use totemiba::ring::{Config, Options};
use totemiba::settings;
use totemiba::setup::{HostConfig, HostLink};
use totemiba::wire::totem::Dialect;

use super::fallback::Fallback;
use super::names::{self, Families};
use super::path::{Matching, Path};
use super::reader::{Reader, lacks_iba_link, within_node_limit};
use super::syntax::Section;
use super::{idle_keys, knet};
use crate::machine::Machine;
use crate::outcome::Problem;

pub struct Configuration {
    pub paths: Vec<Path>,
    pub warnings: Vec<Problem>,
    /// Faults that keep corosync from using the transport, but leave its paths known.
    pub faults: Vec<Problem>,
    /// Beside knet, what knet falls back on, or why that would fail with the fabric.
    pub knet: Option<Result<String, Problem>>,
    /// The value of `iba_block_unlisted`.
    pub block_unlisted: Option<bool>,
}

impl Configuration {
    pub fn read(
        bytes: &[u8],
        dialect: Dialect,
        enforces_encryption: bool,
        machine: &Machine,
    ) -> Result<Self, Problem> {
        let mut warnings = Vec::new();
        let mut file = Section::parse(bytes, dialect, &mut warnings)?;
        let totem = file.take("totem").ok_or(Problem::new(
            "there is no totem section",
            "Add `totem {`, in lower case; corosync.conf(5) has an example.",
        ))?;
        let nodelist = file.take("nodelist").filter(|_| dialect != Dialect::V1);
        let nodes: Vec<_> = nodelist.iter().flat_map(|list| list.all("node")).collect();
        within_node_limit(nodes.len(), dialect)?;
        let is_knet =
            dialect == Dialect::V3 && matches!(totem.text("transport"), None | Some("knet"));
        let is_beside_knet = is_knet && totem.entries.iter().any(|it| it.key.starts_with("iba_"));
        if dialect == Dialect::V3 {
            let nozzle = file.take("nozzle");
            let sections = [Some(&totem), nodelist.as_ref(), nozzle.as_ref()];
            warnings.extend(idle_keys::warnings(sections.into_iter().flatten(), is_knet));
        }
        let reader = Reader {
            dialect,
            default_secauth: dialect != Dialect::V3 || enforces_encryption,
            totem: &totem,
            local_node: names::local_node(&nodes, dialect, machine),
            nodes,
            families: Families::of(&totem, dialect, is_beside_knet)?,
        };
        let mut configuration = Self {
            paths: Vec::new(),
            warnings,
            faults: Vec::new(),
            knet: None,
            block_unlisted: None,
        };
        if is_beside_knet {
            configuration.add_beside_knet(&reader, machine)?;
            return Ok(configuration);
        }
        configuration.faults.extend(reader.transport().err());
        let links = reader.links(machine)?;
        let mut all = reader.settings(&mut configuration.warnings)?;
        if dialect == Dialect::V3 && links.len() > 1 {
            all.set_link_priorities([reader.priority(0)?, reader.priority(1)?]);
        }
        let options = all.options();
        configuration.block_unlisted = all.settings.block_unlisted;
        for link in (0..).take(links.len()) {
            configuration.faults.extend(reader.loopback_names(link));
        }
        let mut host = reader.host_config(&links, all.settings, &mut configuration.faults)?;
        let rings = if dialect == Dialect::V3 {
            1
        } else {
            links.len()
        };
        for (ring, &link) in (0..).zip(&links[..rings]) {
            (host.ring_number, host.link) = (ring, link);
            configuration.add_ring(&reader, &host, options)?;
        }
        Ok(configuration)
    }

    fn add_beside_knet(&mut self, reader: &Reader, machine: &Machine) -> Result<(), Problem> {
        let all = reader.settings(&mut self.warnings)?;
        let options = all.options();
        let number = options.knet_link.ok_or_else(lacks_iba_link)?;
        reader
            .local_node
            .ok_or_else(|| reader.not_listed(machine))?;
        self.faults.extend(reader.loopback_names(number.into()));
        let links = reader.knet_links()?;
        let rdma = links.iter().find(|it| it.number == u16::from(number));
        let interface = reader.of_interface(number.into(), "mcastaddr")?;
        let mcastaddr = interface.and_then(|it| it.text("mcastaddr"));
        let refused = |reason| Problem::new(reason, "Until then knet carries the ring.");
        let link = HostLink {
            address: rdma.map(|it| it.address),
            group: mcastaddr
                .map(settings::mcastaddr)
                .transpose()
                .map_err(refused)?,
            port: reader.port(number.into())?,
        };
        let host = reader.host_config(&[link], all.settings, &mut self.faults)?;
        let cluster_name = reader.totem.text("cluster_name").unwrap_or_default();
        let setup = host.setup_beside_knet(number, cluster_name.as_bytes(), [0; 16]);
        let config = setup.map_err(refused)?.config;
        self.knet = rdma.map(|rdma| knet::judge(&links, rdma, &host.link_mode, machine));
        self.paths.push(Path {
            fallback: Fallback::of(&config, options.multicast, true),
            config,
            options,
            nodes: reader.listed(number.into())?,
            matching: Matching::None,
        });
        Ok(())
    }

    fn add_ring(
        &mut self,
        reader: &Reader,
        host: &HostConfig,
        options: Options,
    ) -> Result<(), Problem> {
        let refused = |reason| Problem::new(reason, "Corosync will not start until that is done.");
        let setup = host.setup([0; 16]).map_err(refused)?;
        let nodes = reader.listed(host.ring_number.into())?;
        host.check_options(options, nodes.len()).map_err(refused)?;
        let fallback = Fallback::of(&setup.config, options.multicast, !nodes.is_empty());
        let warning = setup.warning.filter(|_| host.ring_number == 0);
        let remedy = "Finish the move to iba_protection: require.";
        self.warnings
            .extend(warning.map(|text| Problem::new(text, remedy)));
        let is_v3 = host.dialect == Dialect::V3;
        let matching = |of_old_hosts| if is_v3 { Matching::None } else { of_old_hosts };
        self.paths.push(Path {
            config: setup.config.clone(),
            options,
            fallback,
            nodes,
            matching: matching(Matching::AnyOnItsNetwork),
        });
        if let Some(alternate) = setup.alternate {
            self.paths.push(Path {
                config: Config {
                    configured_address: alternate.configured_address,
                    group: alternate.group,
                    port: alternate.port,
                    ..setup.config
                },
                options,
                fallback,
                nodes: if is_v3 { reader.listed(1)? } else { Vec::new() },
                matching: matching(Matching::AnyIfItIsANetwork),
            });
        }
        Ok(())
    }
}
