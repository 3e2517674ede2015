//! Made-up data, the queries on it, and their answers worked out without the DHT.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use anyhow::{Result, ensure};
use pier::{Aggregate, Answer, Comparison, Engine, Kind, Plan, Row, Scan, Shape, Strategy, Table};
use rand::{RngExt, SeedableRng, distr::Alphanumeric, rngs::StdRng};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
const LIFETIME: Duration = Duration::from_secs(3600);

/// The queries look for severe attacks from hosts of low repute.
const SEVERE: i64 = 3;
const TRUSTED: i64 = 50;

/// A sensor's report of an attack.
struct Fingerprint {
    signature: String,
    address: String,
    severity: i64,
    sample: String,
}

struct Host {
    address: String,
    network: String,
    repute: i64,
    whois: String,
}

pub(crate) struct Workload {
    fingerprints: Vec<Fingerprint>,
    hosts: Vec<Host>,
}

fn fingerprints() -> Table {
    let (text, int) = (Kind::Text, Kind::Int);
    let columns = [("signature", text), ("address", text), ("severity", int), ("sample", text)];
    Table::new("fingerprints", columns)
}

fn hosts() -> Table {
    let (text, int) = (Kind::Text, Kind::Int);
    Table::new("hosts", [("address", text), ("network", text), ("repute", int), ("whois", text)])
}

fn scans<const N: usize>(left: [&str; N], right: [&str; 2]) -> [Scan; 2] {
    [
        Scan::new(&fingerprints()).filter("severity", Comparison::AtLeast, SEVERE).project(left),
        Scan::new(&hosts()).filter("repute", Comparison::Less, TRUSTED).project(right),
    ]
}

/// Each attack with the record of the host that it came from.
pub(crate) fn attacks(strategy: Strategy) -> Plan {
    let [left, right] = scans(["signature", "sample"], ["address", "whois"]);
    Plan::join((left, "address"), (right, "address"), strategy)
}

/// The two halves of [`by_network`], with only the rows and columns that it needs.
pub(crate) fn inputs_by_network() -> [Scan; 2] {
    scans(["address", "severity"], ["address", "network"])
}

/// The count of attacks from each network, and the sum, range and average of their severity.
pub(crate) fn by_network(shape: Shape) -> Plan {
    use Aggregate::{Average, Count, Max, Min, Sum};
    let [left, right] = inputs_by_network();
    let (left, right) = (left.project(["severity"]), right.project(["network"]));
    let of_severity = [Sum, Min, Max, Average].map(|aggregate| aggregate("severity"));
    let join = Plan::join((left, "address"), (right, "address"), Strategy::SymmetricHash);
    join.group_by(["network"], [Count].into_iter().chain(of_severity), shape)
}

pub(crate) fn expect(answer: &Answer, expected: &[Row]) -> Result<()> {
    let (absent, stranded) = (answer.absent(), answer.stranded());
    ensure!(answer.is_complete(), "{stranded} rows were stranded, and absent were {absent:?}");
    ensure!(answer.rows() == expected, "the answer differs from the one worked out locally");
    Ok(())
}

impl Workload {
    /// Half of the attacks come from addresses that have no record.
    pub(crate) fn new(hosts: u32) -> Self {
        let mut random = StdRng::seed_from_u64(1);
        let address = |n: u32| std::net::Ipv4Addr::from((10 << 24) + n).to_string();
        let filler = |random: &mut StdRng, len| {
            (0..len).map(|_| char::from(random.sample(Alphanumeric))).collect()
        };
        let fingerprints = (0..hosts * 2).map(|_| Fingerprint {
            signature: filler(&mut random, 12),
            address: address(random.random_range(0..hosts * 2)),
            severity: random.random_range(1..=5),
            sample: filler(&mut random, 200),
        });
        let fingerprints = fingerprints.collect();
        let hosts = (0..hosts).map(|n| Host {
            address: address(n),
            network: format!("AS{}", 64496 + random.random_range(0..8)),
            repute: random.random_range(0..100),
            whois: filler(&mut random, 200),
        });
        Self { fingerprints, hosts: hosts.collect() }
    }

    /// Each node publishes an equal part.
    pub(crate) async fn publish(&self, nodes: &[Engine]) -> Result<()> {
        for (n, node) in nodes.iter().enumerate() {
            let own = self.fingerprints.iter().skip(n).step_by(nodes.len()).map(|it| {
                let Fingerprint { signature, address, severity, sample } = it;
                vec![
                    (&**signature).into(),
                    (&**address).into(),
                    (*severity).into(),
                    (&**sample).into(),
                ]
            });
            node.publish(&fingerprints(), &Vec::from_iter(own), LIFETIME).await?;
            let own = self.hosts.iter().skip(n).step_by(nodes.len()).map(|it| {
                let Host { address, network, repute, whois } = it;
                vec![(&**address).into(), (&**network).into(), (*repute).into(), (&**whois).into()]
            });
            node.publish(&hosts(), &Vec::from_iter(own), LIFETIME).await?;
        }
        Ok(())
    }

    fn local_join(&self) -> Vec<(&Fingerprint, &Host)> {
        let suspects = self.hosts.iter().filter(|host| host.repute < TRUSTED);
        let suspects: HashMap<_, _> = suspects.map(|host| (&host.address, host)).collect();
        let severe = self.fingerprints.iter().filter(|attack| attack.severity >= SEVERE);
        severe.filter_map(|attack| Some((attack, *suspects.get(&attack.address)?))).collect()
    }

    pub(crate) fn expected_attacks(&self) -> Vec<Row> {
        let rows = self.local_join().into_iter().map(|(attack, host)| {
            let cells = [&attack.signature, &attack.sample, &host.address, &host.whois];
            cells.map(|text| text.as_str().into()).into()
        });
        let mut rows: Vec<Row> = rows.collect();
        rows.sort();
        rows
    }

    pub(crate) fn expected_by_network(&self) -> Vec<Row> {
        let mut networks = BTreeMap::<&str, Vec<i64>>::new();
        for (attack, host) in self.local_join() {
            networks.entry(&host.network).or_default().push(attack.severity);
        }
        let rows = networks.into_iter().map(|(network, mut all)| {
            all.sort_unstable();
            let (count, sum) = (all.len() as i64, all.iter().sum::<i64>());
            let average = pier::Value::Real((sum as f64 / count as f64).into());
            let (least, greatest) = (all[0].into(), all[all.len() - 1].into());
            vec![network.into(), count.into(), sum.into(), least, greatest, average]
        });
        rows.collect()
    }
}
