//! An API server in memory, with just what a pass over one node asks for. It keeps a log of the writes.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, Mutex},
};

use http_body_util::BodyExt;
use hyper::{Method, Request, Response};
use kube::{Client, client::Body};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Server {
    /// By their kind's plural and their name.
    pub objects: BTreeMap<(String, String), Value>,
    /// Each as `PLURAL/NAME`, with `/SUBRESOURCE` if it has one. Kubernetes Events are left out.
    pub writes: Vec<String>,
    pub reads: usize,
    /// Every version of the Node so far.
    pub node_versions: Vec<Value>,
    pub serves_taint_rules: bool,
    /// The requests that are refused: their method, their kind's plural and the HTTP status that they get.
    pub refused: Vec<(Method, &'static str, u16)>,
}

pub fn client(server: Arc<Mutex<Server>>) -> Client {
    let answer = move |request: Request<Body>| {
        let server = server.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
            let (code, answer) = match server.lock().unwrap().answer(&head.method, head.uri.path(), body) {
                Ok(answer) => (200, answer),
                Err((code, reason)) => {
                    (code, json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason }))
                }
            };
            Ok::<_, Infallible>(
                Response::builder().status(code).body(Body::from(answer.to_string().into_bytes())).unwrap(),
            )
        }
    };
    Client::new(tower::service_fn(answer), "default")
}

impl Server {
    /// Stores the object at a new version.
    pub fn put(&mut self, plural: &str, mut object: Value) -> Value {
        let key = (plural.to_owned(), object["metadata"]["name"].as_str().unwrap().to_owned());
        let version = self
            .objects
            .get(&key)
            .map_or(0, |old| old["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap());
        object["metadata"]["resourceVersion"] = (version + 1u32).to_string().into();
        object["metadata"]["uid"] = key.1.clone().into();
        if plural == "nodes" {
            self.node_versions.push(object.clone());
        }
        self.objects.insert(key, object.clone());
        object
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|((kind, _), _)| kind == plural).map(|(_, object)| object.clone()).collect()
    }

    /// The answer both to the list of API groups and to the list of one group's kinds.
    fn discovery(&self) -> Value {
        if !self.serves_taint_rules {
            return json!({ "groups": [] });
        }
        let versions = json!([{ "groupVersion": "resource.k8s.io/v1", "version": "v1" }]);
        let rules = json!({
            "name": "devicetaintrules", "singularName": "", "kind": "DeviceTaintRule", "namespaced": false, "verbs": [],
        });
        let groups = json!([{ "name": "resource.k8s.io", "versions": versions }]);
        json!({ "groups": groups, "groupVersion": "resource.k8s.io/v1", "resources": [rules] })
    }

    fn answer(&mut self, method: &Method, path: &str, body: Value) -> Result<Value, (u16, &'static str)> {
        let parts: Vec<_> = path.split('/').skip(if path.starts_with("/apis") { 4 } else { 3 }).collect();
        let parts = if parts.first() == Some(&"namespaces") { &parts[2..] } else { &parts[..] };
        if method == Method::GET {
            self.reads += 1;
        }
        for (refused_method, plural, code) in &self.refused {
            if method == refused_method && parts.first() == Some(plural) {
                return Err((*code, "Refused"));
            }
        }
        let (plural, name) = match (method, parts) {
            (_, []) => return Ok(self.discovery()),
            (_, ["events"]) => return Ok(body),
            (&Method::GET, [plural]) => return Ok(json!({ "metadata": {}, "items": self.list(plural) })),
            (_, [plural]) => {
                self.writes.push(format!("{plural}/{}", body["metadata"]["name"].as_str().unwrap()));
                return Ok(self.put(plural, body));
            }
            (_, [plural, name, ..]) => (*plural, *name),
        };
        let key = (plural.to_owned(), name.to_owned());
        let stored = self.objects.get(&key).ok_or((404, "NotFound"))?;
        let mut object = stored.clone();
        match *method {
            Method::GET => return Ok(object),
            Method::PUT => object = body,
            Method::PATCH if body.is_array() => {
                json_patch::patch(&mut object, &serde_json::from_value::<json_patch::Patch>(body).unwrap()).unwrap();
            }
            Method::PATCH => json_patch::merge(&mut object, &body),
            _ => {
                self.objects.remove(&key);
                self.writes.push(parts.join("/"));
                return Ok(json!({ "status": "Success" }));
            }
        }
        if object["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"] {
            return Err((409, "Conflict"));
        }
        self.writes.push(parts.join("/"));
        Ok(self.put(plural, object))
    }
}
