//! Relational queries over kvbag's DHT, after PIER (Huebsch et al., VLDB 2003). It uses nothing but
//! the provider's public API.
//!
//! ```
//! # use std::time::Duration;
//! # use kvbag::dht::{ProviderConfig, StorageConfig, routing::Network};
//! use pier::{Engine, Kind, Plan, Scan, Strategy, Table};
//!
//! # #[tokio::main] async fn main() -> kvbag::Result<()> {
//! # let (network, mut nodes, minute) = (Network::new(), Vec::new(), Duration::from_secs(60));
//! # for n in 0..8 {
//! #     let storage = StorageConfig::new().open(kvbag::open("memory://").await?).await?;
//! #     nodes.push(Engine::start(ProviderConfig::new().join(storage, network.routing([n])?).await?)?);
//! # }
//! let hosts = Table::new("hosts", [("address", Kind::Text), ("owner", Kind::Text)]);
//! let reports = Table::new("reports", [("port", Kind::Int), ("address", Kind::Text)]);
//! nodes[0].publish(&hosts, &[vec!["192.0.2.7".into(), "lab".into()]], minute).await?;
//! nodes[1].publish(&reports, &[vec![22.into(), "192.0.2.7".into()]], minute).await?;
//!
//! let (left, right) = (Scan::new(&reports).project(["port"]), Scan::new(&hosts).project(["owner"]));
//! let plan = Plan::join((left, "address"), (right, "address"), Strategy::SymmetricHash);
//! let answer = nodes[2].run(&plan, minute).await?;
//! assert!(answer.is_complete());
//! assert_eq!(answer.rows(), [vec![22.into(), "lab".into()]]);
//! # Ok(()) }
//! ```

mod answer;
mod bloom;
mod collector;
mod engine;
mod groups;
mod node;
mod plan;
mod program;
mod table;
mod value;
mod wire;

pub use answer::Answer;
pub use engine::Engine;
pub use plan::{Aggregate, Comparison, Plan, Scan, Shape, Strategy};
pub use table::Table;
pub use value::{Kind, Row, Value};
