//! Puts all of a path's datagrams into one traffic class, so that no token overtakes its data.
//!
//! On RoCE, rdma_cm gives a resolved route the port's default class and a group none. On
//! InfiniBand the subnet manager chooses each route's, which only a setting overrides.

use crate::config::Options;
use crate::fabric::Route;

/// The two low bits of a traffic class are ECN's.
const DSCP_SHIFT: u8 = 2;

pub(super) struct Class {
    options: Options,
    /// The first route that rdma_cm has resolved on RoCE.
    model: Option<Route>,
}

impl Class {
    pub fn new(options: Options) -> Self {
        let model = None;
        Self { options, model }
    }

    /// Returns true for the first route.
    pub fn learn(&mut self, resolved: Route) -> bool {
        let is_first = self.model.is_none();
        self.model.get_or_insert(resolved);
        is_first
    }

    pub fn apply(&self, route: Route) -> Route {
        let model = self.model.unwrap_or(route);
        let ecn = model.traffic_class % (1 << DSCP_SHIFT);
        let chosen = self.options.dscp.map(|dscp| dscp << DSCP_SHIFT | ecn);
        Route {
            traffic_class: chosen.unwrap_or(model.traffic_class),
            service_level: self.options.service_level.unwrap_or(model.service_level),
            ..route
        }
    }
}
