//! What shares a cluster with defib: kubelets, jobs that end by themselves, and a controller that replaces nodes.

use std::{sync::Arc, time::Duration};

use defib_agent::simulator::Simulator;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Fleet,
    fleet::{ZONE, node},
    rules::{is_fenced, is_handed_over, text},
    world::{State, World, some_time},
};

/// What takes the place of a machine that was handed over.
#[derive(Clone, Copy)]
pub enum Successor {
    /// A machine of another name, of which the schedule need know nothing.
    Elsewhere,
    /// A machine that registers at once under the same name, as on bare metal.
    SameName,
}

impl Fleet {
    /// Writes the Node's status, as its kubelet does every 5 minutes.
    pub fn send_heartbeat(&self, node: &str) {
        self.edit("nodes", node, |node| {
            let conditions = node["status"]["conditions"].as_array_mut().unwrap();
            for ready in conditions.iter_mut().filter(|condition| condition["type"] == "Ready") {
                ready["lastHeartbeatTime"] = format!("{:.0}", self.now()).into();
            }
        });
    }

    /// Starts a job on a GPU, unless the node is closed. No disruption budget protects it. Returns whether it started.
    pub fn start_job(&self, node: &str, name: &str, length: Duration) -> bool {
        if is_fenced(&self.object("nodes", node)) {
            return false;
        }
        let container = json!({ "name": "job", "resources": { "limits": { "example.com/gpu": "1" } } });
        let metadata = json!({ "name": name, "namespace": "default", "labels": { "job": "yes" } });
        let pod = json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": [container] } });
        self.world.state().store.create(&self.world, "pods", pod).unwrap();
        let (world, name) = (self.world.clone(), name.to_owned());
        tokio::spawn(async move {
            sleep(length).await;
            world.state().store.delete(&world, "pods", &name, true);
        });
        true
    }

    /// Deletes the Node together with its machine.
    pub fn delete_node(&self, name: &str) {
        self.with_host(name, |host| host.is_gone = true);
        remove_machine(&self.world, name);
    }

    /// Deletes the Node, and leaves its machine running.
    pub fn unregister_node(&self, name: &str) {
        let state = &mut *self.world.state();
        state.record.forget(name);
        delete_with_dependents(&self.world, state, name);
    }

    /// From now on, a node that has asked for its replacement for up to `delay` is replaced.
    pub fn replace_nodes(&self, delay: Duration, successor: Successor) {
        for name in &self.nodes {
            tokio::spawn(replace_when_asked(self.world.clone(), name.clone(), delay, successor));
        }
    }
}

/// Deletes the Node, and does the garbage collector's part.
fn delete_with_dependents(world: &World, state: &mut State, name: &str) {
    state.store.delete(world, "nodes", name, true);
    state.store.delete(world, "noderecoveries", name, false);
    for rule in state.store.list("devicetaintrules") {
        let metadata = &rule.value["metadata"];
        if metadata["ownerReferences"][0]["name"] == name {
            state.store.delete(world, "devicetaintrules", &text(&metadata["name"]), true);
        }
    }
}

fn remove_machine(world: &World, name: &str) {
    let state = &mut *world.state();
    world.tell(state, &format!("the machine of {name} goes"), String::new);
    state.hosts[name].agent.iter().for_each(|(process, _)| process.kill());
    state.record.forget(name);
    delete_with_dependents(world, state, name);
    for pod in state.store.list("pods").iter().filter(|pod| pod.value["spec"]["nodeName"] == name) {
        state.store.delete(world, "pods", &text(&pod.value["metadata"]["name"]), true);
    }
}

async fn replace_when_asked(world: Arc<World>, name: String, delay: Duration, successor: Successor) {
    let current = || world.state().store.get("nodes", &name).map_or(Value::Null, |node| node.value.clone());
    loop {
        while !is_handed_over(&current()) {
            sleep(Duration::from_secs(5)).await;
        }
        sleep(Duration::from_secs(1) + some_time(delay)).await;
        let old = current();
        if !is_handed_over(&old) {
            continue;
        }
        remove_machine(&world, &name);
        let state = &mut *world.state();
        state.count("nodes replaced");
        let host = state.hosts.get_mut(&name).unwrap();
        match successor {
            Successor::Elsewhere => return host.is_gone = true,
            Successor::SameName => {
                let (platform, are_parts_visible) =
                    host.simulator.inspect(|machine| (machine.platform, machine.parts.are_visible));
                host.simulator = Simulator::small(platform);
                host.wrong_since.clear();
                host.has_lost_state = true;
                host.simulator.change(|machine| {
                    machine.parts.are_visible = are_parts_visible;
                    machine.boot();
                });
                std::fs::remove_dir_all(world.path(&name)).ok();
                state.store.create(&world, "nodes", node(&name, &text(&old["metadata"]["labels"][ZONE]))).unwrap();
            }
        }
    }
}
