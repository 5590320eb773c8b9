//! Leader election on a Lease.
//!
//! As in client-go, a lease has run out once this process has seen it unchanged for its duration. Comparing its
//! `renewTime` with the time of day would let a reconciler whose clock is ahead take it from a live leader.

use std::time::Duration;

use defib_common::{clock, cluster};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

const NAME: &str = "defib-reconciler";
const DURATION: Duration = Duration::from_secs(15);
/// A leader that could not renew for this long stops, before anyone may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(12);
const RENEW_PERIOD: Duration = Duration::from_secs(5);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// Whether a reconciler has renewed the lease of late. A change of leader takes `DURATION`, and is allowed for.
pub async fn has_leader(client: &Client, namespace: &str) -> kube::Result<bool> {
    let lease = Api::<Lease>::namespaced(client.clone(), namespace).get_opt(NAME).await?;
    let renewed_at = lease.and_then(|lease| lease.spec?.renew_time);
    Ok(renewed_at.is_some_and(|time| {
        clock::now().duration_since(time.0).as_secs_f64() < (DURATION + RENEW_PERIOD).as_secs_f64()
    }))
}

pub struct Election {
    api: Api<Lease>,
    identity: String,
    /// The lease as last read, and since when it has been unchanged.
    observed: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: Client, namespace: &str, identity: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), identity: identity.into(), observed: None }
    }

    /// Runs for ever, and keeps `leadership` true for as long as this reconciler holds the lease.
    pub async fn run(&mut self, leadership: &watch::Sender<bool>) {
        let mut leads_until: Option<Instant> = None;
        loop {
            let started = Instant::now();
            let left = leads_until.map(|end| end.saturating_duration_since(started));
            let mut pause = RETRY_PERIOD;
            match timeout(left.unwrap_or(REQUEST_LIMIT).min(REQUEST_LIMIT), self.take_or_renew()).await {
                Ok(Ok(true)) => {
                    leads_until = Some(started + RENEW_DEADLINE);
                    pause = RENEW_PERIOD;
                }
                Ok(Ok(false)) => leads_until = None,
                // Another reconciler wrote first, and the next read shows which.
                Ok(Err(error)) if cluster::code(&error) == Some(409) => {}
                Ok(Err(error)) => tracing::warn!("the leader's lease cannot be used: {}", cluster::explain(&error)),
                Err(_) => tracing::warn!("the leader's lease cannot be used: the API server does not answer"),
            }
            // Stop leading now if the deadline is too near for another try.
            leads_until.take_if(|end| Instant::now() + pause.min(RETRY_PERIOD) >= *end);
            let leads = leads_until.is_some();
            leadership.send_if_modified(|led| std::mem::replace(led, leads) != leads);
            sleep(pause).await;
        }
    }

    /// Frees the lease if it is this reconciler's, so that a successor need not wait for it to run out.
    pub async fn resign(&self) {
        let free = async {
            let lease = self.api.get(NAME).await?;
            if lease.spec.as_ref().is_some_and(|spec| self.holds(spec)) {
                cluster::replace_parts(&self.api, &lease, &[("/spec", json!({}))]).await?;
            }
            Ok::<_, kube::Error>(())
        };
        // If this fails, the lease runs out by itself.
        drop(timeout(REQUEST_LIMIT, free).await);
    }

    fn holds(&self, spec: &LeaseSpec) -> bool {
        spec.holder_identity.as_ref() == Some(&self.identity)
    }

    /// Returns whether this reconciler holds the lease now.
    async fn take_or_renew(&mut self) -> kube::Result<bool> {
        let Some(lease) = self.api.get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            let lease = Lease { metadata, spec: Some(self.claim(LeaseSpec::default())) };
            return self.api.create(&PostParams::default(), &lease).await.map(|_| true);
        };
        let spec = lease.spec.clone().unwrap_or_default();
        self.observed.take_if(|(observed, _)| *observed != spec);
        let unchanged_for = self.observed.get_or_insert_with(|| (spec.clone(), Instant::now())).1.elapsed();
        let is_free = spec.holder_identity.as_ref().is_none_or(String::is_empty) || unchanged_for >= DURATION;
        if !is_free && !self.holds(&spec) {
            return Ok(false);
        }
        cluster::replace_parts(&self.api, &lease, &[("/spec", json!(self.claim(spec)))]).await.map(|_| true)
    }

    fn claim(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = MicroTime(clock::now());
        if !self.holds(&spec) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add(1));
        }
        LeaseSpec { renew_time: Some(now), lease_duration_seconds: Some(DURATION.as_secs() as i32), ..spec }
    }
}
