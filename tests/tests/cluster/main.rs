//! The reconciler and the agents on a real control plane, under the shipped RBAC and admission policies.

mod approvals;
mod budgets;
mod clocks;
mod command;
mod controllers;
mod deletions;
mod dpus;
mod drains;
mod drivers;
mod fixtures;
mod history;
mod liveness;
mod manifests;
mod opencl;
mod operators;
mod other_controllers;
mod outages;
mod real;
mod rights;
mod rollouts;
mod stack;
mod taints;
mod waiting;

const GPU: &str = "0000:07:00.0";
const OTHER: &str = "0000:0b:00.0";
const ALWAYS: &str = "approvals: [{id: always, selector: {}, persistent: true}]";
