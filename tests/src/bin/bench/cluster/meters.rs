//! What a program has used, by the kernel's account and the API server's.

use std::{collections::BTreeMap, fs, os::unix::fs::FileExt, time::Duration};

use defib_tests::Cluster;
use serde_json::Value;

/// In MiB. `VmRSS` is the present figure, and `VmHWM` the highest.
pub fn memory(cluster: &Cluster, program: &str, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.pid_of(program))).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// In seconds, with that of the threads that have ended.
pub fn cpu(cluster: &Cluster, program: &str) -> f64 {
    cpu_seconds(cluster.pid_of(program))
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// A place in the API server's audit log.
pub struct Audit<'a>(&'a Cluster, u64);

impl<'a> Audit<'a> {
    pub fn from_now(cluster: &'a Cluster) -> Self {
        Self(cluster, fs::metadata(cluster.path("audit.log")).map_or(0, |log| log.len()))
    }

    /// Requests to write by defib's accounts, refused ones included, by account and resource. The leader's lease is
    /// renewed every 10 s whatever happens, and is left out.
    pub fn writes(&self) -> BTreeMap<String, usize> {
        let mut text = vec![0; (Self::from_now(self.0).1 - self.1) as usize];
        fs::File::open(self.0.path("audit.log")).unwrap().read_exact_at(&mut text, self.1).unwrap();
        let mut counts = BTreeMap::new();
        for entry in text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Value>(line).ok()) {
            let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let (account, resource) = (word(&entry["user"]["username"]), word(&entry["objectRef"]["resource"]));
            if !["get", "list", "watch"].contains(&&*word(&entry["verb"])) && resource != "leases" {
                let (part, code) = (word(&entry["objectRef"]["subresource"]), &entry["responseStatus"]["code"]);
                *counts
                    .entry(format!("{} {resource}/{part} {code}", account.rsplit('-').next().unwrap()))
                    .or_default() += 1;
            }
        }
        counts
    }
}

/// Waits until defib has written nothing for longer than it ever puts a write off.
pub async fn await_quiet(cluster: &Cluster) {
    loop {
        let audit = Audit::from_now(cluster);
        tokio::time::sleep(Duration::from_millis(1200)).await;
        if audit.writes().is_empty() {
            return;
        }
    }
}

/// How long each script takes, as the median of five runs. The scripts take turns, so that both meet the same noise.
pub fn median_seconds(cluster: &Cluster, scripts: [&str; 2]) -> [f64; 2] {
    let seconds = |script: &str| {
        let started = std::time::Instant::now();
        defib_tests::Machine::run(cluster, script);
        started.elapsed().as_secs_f64()
    };
    let (first, second) = (0..5).map(|_| (seconds(scripts[0]), seconds(scripts[1]))).unzip();
    [first, second].map(crate::table::median)
}
