//! One program's connection to the API server.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use http_body_util::StreamBody;
use hyper::{
    Request, Response,
    body::{Bytes, Frame},
    http::request::Parts,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::Object;
use crate::{
    Sabotage, dpu_cluster, dra, rules,
    world::{State, World, one_in, some_time},
};

/// As the client's own limit on a read.
const SILENCE_LIMIT: Duration = Duration::from_secs(123);
const SUCCESS: &str = r#"{"kind": "Status", "status": "Success"}"#;

#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// The most that each way of a request takes, beyond the usual few milliseconds.
    pub delay: Duration,
    /// How far its watches are behind.
    pub lag: Duration,
    /// One request in so many is lost, and one reply.
    pub loss: u32,
    pub is_cut_off: bool,
    /// The watches that were opened before this say nothing more.
    pub silenced_at: Duration,
    /// If set, only the watches of this kind are silenced.
    pub silenced_kind: Option<&'static str>,
}

type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

struct Call {
    caller: String,
    method: String,
    kind: String,
    name: String,
    part: String,
    query: BTreeMap<String, String>,
    content_type: String,
    body: Value,
}

pub fn client(world: &Arc<World>, caller: &str) -> kube::Client {
    connect(world, caller, "")
}

pub fn dpu_cluster_client(world: &Arc<World>, caller: &str) -> kube::Client {
    connect(world, caller, dpu_cluster::PREFIX)
}

/// The store keeps the cluster's kinds under `prefix`.
fn connect(world: &Arc<World>, caller: &str, prefix: &'static str) -> kube::Client {
    let (world, caller) = (world.clone(), caller.to_owned());
    let serve = move |request: Request<kube::client::Body>| {
        let (world, caller) = (world.clone(), caller.clone());
        async move {
            let (head, body) = request.into_parts();
            let call = Call::new(caller, prefix, &head, &body.collect_bytes().await.unwrap());
            // A request that has been sent arrives, whatever becomes of its sender.
            tokio::spawn(carry(world, call)).await.unwrap()
        }
    };
    kube::Client::new(tower::service_fn(serve), "default")
}

async fn carry(world: Arc<World>, call: Call) -> io::Result<Response<Body>> {
    let travel = async || {
        let weather = world.state().weather_of(&call.caller);
        sleep(some_time(weather.delay + Duration::from_millis(8))).await;
        if weather.is_cut_off || one_in(weather.loss) {
            Err(io::Error::other("the connection was lost"))
        } else {
            Ok(())
        }
    };
    // Two leaders undo each other's writes while one has a stale cache. In a cluster the election stops one of them.
    // Here the second is only slowed, so that it still has to agree with the first once both have caught up.
    if call.caller == "leader1" && world.state().store.is_flooded() {
        sleep(Duration::from_secs(1)).await;
    }
    travel().await?;
    if call.query.contains_key("watch") {
        return Ok(Response::new(StreamBody::new(watch(world, call))));
    }
    let floor = world.state().store.floor;
    let answer = call.serve(&world, &mut world.state());
    travel().await.inspect_err(|_| world.state().count("lost replies"))?;
    let was_restored = world.state().store.floor != floor;
    if was_restored && call.kind == "nodes" && !call.name.is_empty() && answer.is_ok() {
        world.state().record.late_nodes.insert(call.name);
    }
    let (code, text) = answer.map_or_else(|code| (code, refusal(code).to_string()), |text| (200, text));
    let body = futures::stream::iter([Ok(Frame::data(text.into()))]).boxed();
    Ok(Response::builder().status(code).body(StreamBody::new(body)).unwrap())
}

fn refusal(code: u16) -> Value {
    let reason = match code {
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        _ => "TooManyRequests",
    };
    json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason })
}

impl Call {
    fn new(caller: String, prefix: &str, head: &Parts, body: &[u8]) -> Self {
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let path = match &segments[..] {
            ["api", _, path @ ..] | ["apis", _, _, path @ ..] => path,
            _ => &[],
        };
        let path = if let ["namespaces", _, path @ ..] = path { path } else { path };
        let [kind, name, part] = [0, 1, 2].map(|index| path.get(index).copied().unwrap_or_default().to_owned());
        Self {
            caller,
            method: head.method.to_string(),
            kind: format!("{prefix}{kind}"),
            name,
            part,
            query: form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect(),
            content_type: head.headers.get("content-type").map_or("", |value| value.to_str().unwrap()).into(),
            body: serde_json::from_slice(body).unwrap_or_default(),
        }
    }

    fn selects(&self, object: &Object) -> bool {
        let terms = |name| {
            self.query.get(name).into_iter().flat_map(|all| all.split(',')).filter_map(|term| term.split_once('='))
        };
        terms("fieldSelector")
            .all(|(field, wanted)| field.split('.').fold(&object.value, |value, key| &value[key]) == wanted)
            && terms("labelSelector").all(|(key, wanted)| object.value["metadata"]["labels"][key] == wanted)
    }

    fn serve(&self, world: &World, state: &mut State) -> Result<String, u16> {
        let Self { caller, method, kind, name, part, .. } = self;
        match (method.as_str(), kind.as_str()) {
            (_, "") => return Ok(dra::discovery(state).to_string()),
            (_, "resourceslices") if state.taint_rule_version.is_none() => return Err(404),
            ("DELETE", _) if name.is_empty() => {
                for object in state.store.list(kind).iter().filter(|object| self.selects(object)) {
                    state.store.delete(world, kind, &rules::text(&object.value["metadata"]["name"]), true);
                }
                return Ok(SUCCESS.into());
            }
            (_, "events") => return Ok(self.body.to_string()),
            ("GET", _) if name.is_empty() => {
                let objects = state.store.list(kind);
                let items: Vec<_> =
                    objects.iter().filter(|object| self.selects(object)).map(|object| &*object.text).collect();
                let (version, items) = (state.store.version, items.join(","));
                return Ok(format!(r#"{{"metadata": {{"resourceVersion": "{version}"}}, "items": [{items}]}}"#));
            }
            ("GET", _) => {
                if caller == name {
                    state.count("agents' reads of their own object");
                }
                return Ok(state.store.get(kind, name)?.text.clone());
            }
            (_, "configmaps") if world.settings.sabotage == Some(Sabotage::Ledger) => {
                let name = &self.body["metadata"]["name"];
                drop(state.store.create(world, kind, json!({ "metadata": { "name": name } })));
                return Ok(state.store.get(kind, &rules::text(name))?.text.clone());
            }
            _ => {}
        }
        let (old, version) = (state.store.get(kind, name), state.store.version);
        let new = match method.as_str() {
            "POST" if part == "eviction" => return self.evict(world, state, &*old?),
            "DELETE" if ["dpus", "noderecoveries", "devicetaintrules", dpu_cluster::NODES].contains(&kind.as_str()) => {
                world.tell(state, &format!("{caller} deletes {kind} {name}"), String::new);
                state.store.delete(world, kind, name, false);
                return Ok(old?.text.clone());
            }
            "POST" => state.store.create(world, kind, self.body.clone()),
            _ => state.store.update(
                world,
                kind,
                old.as_ref().map_err(|code| *code)?,
                self.revised(world, &*old.clone()?),
            ),
        };
        let new = new.inspect_err(|_| state.count("writes refused as stale"))?;
        if state.store.version != version {
            // A token's name comes from the system's random numbers, which no seed replays.
            let name = if kind == dpu_cluster::SECRETS { &Value::Null } else { &new.value["metadata"]["name"] };
            let step = format!("{caller} writes {kind} {name} {part}");
            world.tell(state, &step, || rules::describe(kind, &new.value));
            state.count("API writes");
            if state.store.has_loop() {
                world.violate(state, format!("the writes never stop: {step}"));
            }
            rules::judge_api_write(world, state, caller, kind, old.ok().as_ref().map(|old| &old.value), &new);
        }
        Ok(new.text.clone())
    }

    fn revised(&self, world: &World, old: &Object) -> Value {
        let mut new = old.value.clone();
        match (self.method.as_str(), self.content_type.as_str()) {
            ("PUT", _) => new = self.body.clone(),
            ("PATCH", "application/json-patch+json") => {
                let patch: json_patch::Patch = Deserialize::deserialize(&self.body).unwrap();
                json_patch::patch_unsafe(&mut new, &patch).unwrap();
            }
            ("PATCH", "application/merge-patch+json") => json_patch::merge(&mut new, &self.body),
            // The one strategic merge that defib makes.
            ("PATCH", _) => {
                let all = new["status"]["conditions"].as_array_mut().unwrap();
                for own in rules::items(&self.body["status"]["conditions"]) {
                    all.retain(|condition| condition["type"] != own["type"]);
                    all.extend(own.get("$patch").is_none().then(|| own.clone()));
                }
                json_patch::merge(&mut new["metadata"], &self.body["metadata"]);
            }
            (method, _) => panic!("{} may not {method} {}", self.caller, self.kind),
        }
        if world.settings.sabotage == Some(Sabotage::ClaimVersion) && self.caller == self.name {
            new["metadata"]["resourceVersion"] = old.value["metadata"]["resourceVersion"].clone();
        }
        new
    }

    fn evict(&self, world: &World, state: &mut State, pod: &Object) -> Result<String, u16> {
        let metadata = &pod.value["metadata"];
        if self.body["deleteOptions"]["preconditions"].get("uid").is_some_and(|uid| *uid != metadata["uid"]) {
            return Err(409);
        }
        if metadata["labels"]["app"] == "driver" && self.body["deleteOptions"]["dryRun"].is_null() {
            rules::before_driver_goes(world, state, &rules::text(&pod.value["spec"]["nodeName"]));
        }
        if metadata["labels"]["protected"] == "yes" {
            return Err(429);
        }
        if self.body["deleteOptions"]["dryRun"].is_array() {
            return Ok(SUCCESS.into());
        }
        if metadata["labels"]["job"] == "yes" {
            rules::before_job_is_evicted(world, state, &rules::text(&pod.value["spec"]["nodeName"]));
        }
        dra::before_eviction(world, state, &pod.value);
        world.tell(state, &format!("{} evicts {}", self.caller, self.name), String::new);
        state.count("evictions");
        state.store.delete(world, "pods", &self.name, true);
        Ok(SUCCESS.into())
    }
}

fn watch(world: Arc<World>, call: Call) -> BoxStream<'static, io::Result<Frame<Bytes>>> {
    let (opened, start) = (world.elapsed(), call.query["resourceVersion"].parse::<u64>().unwrap());
    let end = Instant::now() + Duration::from_secs(call.query["timeoutSeconds"].parse().unwrap());
    let (call, line) =
        (Arc::new(call), |verb: &str, object: &str| format!("{{\"type\": \"{verb}\", \"object\": {object}}}\n"));
    let changes = world.state().store.changes_to(&call.kind);
    let next = move |position: Option<u64>| {
        let (world, call, changes) = (world.clone(), call.clone(), changes.clone());
        async move {
            let position = position?;
            let mut searched = position;
            loop {
                let weather = world.state().weather_of(&call.caller);
                let is_silent =
                    weather.silenced_at > opened && weather.silenced_kind.is_none_or(|kind| kind == call.kind);
                if is_silent {
                    sleep(SILENCE_LIMIT).await;
                }
                if weather.is_cut_off || is_silent {
                    return Some((Err(io::ErrorKind::TimedOut.into()), None));
                }
                let (floor, found) = {
                    let store = &world.state().store;
                    let mut later =
                        store.history[store.history.partition_point(|change| change.version <= searched)..].iter();
                    searched = store.version;
                    let found = later.find(|change| change.kind == call.kind && call.selects(&change.object));
                    (
                        store.floor,
                        found.map(|change| (change.version, change.time, line(change.verb, &change.object.text))),
                    )
                };
                if position < floor {
                    return Some((Ok(Frame::data(line("ERROR", &refusal(410).to_string()).into())), None));
                }
                if let Some((version, time, text)) = found {
                    sleep((time + weather.lag + Duration::from_millis(2)).saturating_sub(world.elapsed())).await;
                    return Some((Ok(Frame::data(text.into())), Some(version)));
                }
                timeout_at(end, changes.notified()).await.ok()?;
            }
        }
    };
    futures::stream::unfold(Some(start), next).boxed()
}
