use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::NodeRecord;

/// A block of addresses that one operator can cheaply fill, named by its first address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Subnet(IpAddr);

#[derive(Clone, Copy, Debug)]
pub(super) struct SubnetRules {
    pub(super) cap: usize,
    pub(super) ipv6_prefix: u8,
    pub(super) exempts_lan: bool,
}

impl SubnetRules {
    /// The subnets that a record counts against: none, one or two.
    pub(super) fn of(self, record: &NodeRecord) -> Vec<Subnet> {
        let capped = record.ips().filter(|&ip| !(self.exempts_lan && is_lan(ip)));
        let mut subnets: Vec<_> = capped.map(|ip| self.around(ip)).collect();
        subnets.dedup();
        subnets
    }

    fn around(self, ip: IpAddr) -> Subnet {
        Subnet(match ip {
            IpAddr::V4(ip) => (ip & Ipv4Addr::new(255, 255, 255, 0)).into(),
            IpAddr::V6(ip) => (ip & Ipv6Addr::from(u128::MAX << (128 - self.ipv6_prefix))).into(),
        })
    }
}

fn is_lan(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_private() || ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}
