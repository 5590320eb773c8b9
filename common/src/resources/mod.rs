//! The `defib.dev/v1alpha1` kinds.
#![expect(clippy::duplicated_attributes, reason = "clippy mistakes two printer columns of one type for a duplicate")]

mod approval;
mod assignment;
mod bfb;
mod condition;
pub mod definitions;
mod device;
mod dpu;
mod dpu_cluster;
mod dpu_flavor;
mod dpu_selector;
mod dpu_set;
mod drain;
mod driver;
mod event;
mod firmware;
mod health;
mod health_cause;
mod history;
mod injection;
mod load_test;
mod node;
mod plan;
mod plan_status;
mod request;
mod rollout;
mod signatures;
mod unknown_message;
mod update;
mod update_order;
mod update_status;
mod vocabulary;
mod window;

pub use approval::*;
pub use assignment::*;
pub use bfb::*;
pub use condition::*;
pub use device::*;
pub use dpu::*;
pub use dpu_cluster::*;
pub use dpu_flavor::*;
pub use dpu_selector::*;
pub use dpu_set::*;
pub use drain::*;
pub use driver::*;
pub use event::*;
pub use firmware::*;
pub use health::*;
pub use health_cause::*;
pub use history::*;
pub use injection::Injection;
pub use load_test::*;
pub use node::*;
pub use plan::*;
pub use plan_status::*;
pub use request::*;
pub use rollout::*;
pub use signatures::*;
pub use unknown_message::*;
pub use update::*;
pub use update_order::*;
pub use update_status::*;
pub use vocabulary::*;
pub use window::*;

pub const API_VERSION: &str = "defib.dev/v1alpha1";

/// A DNS subdomain, as Kubernetes requires of an object's name.
pub const NAME_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// Keeps a timestamp before the year 9000. An API server accepts the last day of 9999, which jiff cannot read.
const TIME_PATTERN: &str = "^[0-8]";

pub type Labels = std::collections::BTreeMap<String, String>;

fn is_false(value: &bool) -> bool {
    !value
}

/// A label's, an annotation's or a taint's key.
const KEY_PATTERN: &str = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
/// A label's or a taint's value.
const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";

/// The serde default of a field that is true unless it is set.
fn yes() -> bool {
    true
}
