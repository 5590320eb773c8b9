//! Translates other operators' resources: into defib's own, or into values for the chart defib-stack.
//!
//! Whatever the target's schema has no place for is dropped and reported, so no field can go unmentioned.

mod dpf;
mod intel;
mod stack;

use std::path::Path;

use defib_common::{
    document::Documents,
    resources::{API_VERSION, definitions},
};
use serde_json::{Value, json};

pub use self::stack::values;

#[derive(Default)]
pub struct Conversion {
    pub documents: Vec<Value>,
    pub notes: Vec<String>,
    pub errors: Vec<String>,
}

/// One resource on its way. Paths are those of its `spec`, with dots.
struct Draft {
    label: String,
    kind: String,
    group: String,
    name: String,
    spec: Value,
    original: Value,
    notes: Vec<String>,
    errors: Vec<String>,
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

impl Draft {
    fn new(place: &str, original: Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (kind, name) = (text(&original["kind"]), text(&original["metadata"]["name"]));
        let group = text(&original["apiVersion"]).split('/').next().unwrap_or_default().into();
        let spec = Some(original["spec"].clone()).filter(Value::is_object).unwrap_or(json!({}));
        Self {
            label: format!("{place}: {kind} {name}"),
            kind,
            group,
            name,
            spec,
            original,
            notes: Vec::new(),
            errors: Vec::new(),
        }
    }

    fn note(&mut self, path: &str, words: &str) {
        self.notes.push(format!("{}: spec.{path} {words}", self.label));
    }

    fn reject(&mut self, path: &str, words: &str) {
        self.errors.push(format!("{}: spec.{path} {words}", self.label));
    }

    fn get(&self, path: &str) -> &Value {
        self.spec.pointer(&pointer(path)).unwrap_or(&Value::Null)
    }

    fn take(&mut self, path: &str) -> Option<Value> {
        let (parent, field) =
            path.rsplit_once('.').map_or((String::new(), path), |(parent, field)| (pointer(parent), field));
        self.spec.pointer_mut(&parent)?.as_object_mut()?.remove(field).filter(|value| !value.is_null())
    }

    /// Where a parent is no map, the schema's check says so.
    fn put(&mut self, path: &str, value: impl Into<Value>) {
        let place = path.split('.').try_fold(&mut self.spec, |parent, field| {
            (parent.is_object() || parent.is_null()).then(|| &mut parent[field])
        });
        place.into_iter().zip([value.into()]).for_each(|(place, value)| *place = value);
    }

    fn drop_field(&mut self, path: &str, why: &str) {
        if self.take(path).is_some() {
            self.note(path, &format!("is dropped: {why}"));
        }
    }

    fn suspend(&mut self) {
        self.put("suspend", true);
        self.note(
            "suspend",
            &format!(
                "is set; after applying it, look at `defib rollout status {0}`, then run `defib rollout resume {0}`",
                self.name
            ),
        );
    }

    fn prune(&mut self, schema: &Value) {
        let mut dropped = Vec::new();
        prune(&mut self.spec, schema, "", &mut dropped);
        for path in dropped {
            // Without it the resource would reach further than it did.
            match path.to_lowercase().contains("selector") {
                true => self
                    .reject(&path, "has no counterpart, and leaving it out would select more; choose another selector"),
                false => self.note(&path, "is dropped: defib has no such field"),
            }
        }
    }
}

fn prune(value: &mut Value, schema: &Value, path: &str, dropped: &mut Vec<String>) {
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => fields.retain(|name, field| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            known.get(name).map(|schema| prune(field, schema, &path, dropped)).ok_or_else(|| dropped.push(path)).is_ok()
                && !field.is_null()
        }),
        (Value::Array(items), _) => items
            .iter_mut()
            .enumerate()
            .for_each(|(index, item)| prune(item, &schema["items"], &format!("{path}[{index}]"), dropped)),
        _ => {}
    }
}

impl Conversion {
    fn absorb(&mut self, draft: &mut Draft) {
        self.notes.append(&mut draft.notes);
        self.errors.append(&mut draft.errors);
    }

    fn leave_out(&mut self, draft: &Draft, why: &str) {
        self.notes.push(format!("{} is left out: {why}", draft.label));
    }
}

/// Each source comes with its place, as `FILE:LINE`.
pub fn resources(sources: Vec<(String, Value)>) -> Conversion {
    let (mut conversion, definitions, mut judged) = (Conversion::default(), definitions::all(), Documents::default());
    for mut draft in sources.into_iter().map(|(place, source)| Draft::new(&place, source)) {
        match (&*draft.group, &*draft.kind) {
            ("intel.com", "GPURecoveryPlan") => intel::plan(&mut draft),
            ("intel.com", "GPUFirmwareUpdate") => intel::update(&mut draft),
            (dpf::GROUP, "BFB") => {}
            (dpf::GROUP, "DPUFlavor") => dpf::flavor(&mut draft),
            (dpf::GROUP, "DPUSet") => dpf::set(&mut draft),
            (dpf::GROUP, "DPUCluster") => dpf::cluster(&mut draft),
            (group, kind) => {
                let why = match (group, kind) {
                    (dpf::GROUP, "DPU") => "defib makes each DPU from a DPUSet",
                    _ if stack::takes(group, kind) => "it is for `defib convert --values`",
                    _ => "defib has no counterpart of it",
                };
                conversion.leave_out(&draft, why);
                continue;
            }
        }
        let definition = definitions
            .iter()
            .find(|definition| definition["spec"]["names"]["kind"] == draft.kind)
            .unwrap_or(&Value::Null);
        draft.prune(&definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
        let document = json!({ "apiVersion": API_VERSION, "kind": draft.kind, "metadata": metadata(&mut draft), "spec": draft.spec });
        judged.read(Path::new(&draft.label), document.to_string().as_bytes());
        draft.errors.extend(
            judged
                .problems
                .drain(..)
                .map(|problem| defib_common::document::Problem { line: None, ..problem }.to_string()),
        );
        conversion.absorb(&mut draft);
        conversion.documents.push(document);
    }
    conversion
}

/// What a server or a tool has added is no loss, and is not mentioned.
fn metadata(draft: &mut Draft) -> Value {
    let (old, mut new) = (draft.original["metadata"].clone(), json!({ "name": draft.name }));
    for field in ["labels", "annotations"] {
        let mut entries = old[field].as_object().cloned().unwrap_or_default();
        entries.remove("kubectl.kubernetes.io/last-applied-configuration");
        if !entries.is_empty() {
            new[field] = entries.into();
        }
    }
    if old["namespace"].is_string() {
        draft
            .notes
            .push(format!("{}: metadata.namespace is dropped: defib's resources are cluster-scoped", draft.label));
    }
    new
}
