//! Translates other operators' resources: into defib's own, or into values for the chart defib-stack.
//!
//! Whatever the target's schema has no place for is dropped and reported, so no field can go unmentioned.

mod dpf;
mod intel;
mod stack;

use std::path::Path;

use defib_common::{
    document::{Documents, Problem},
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

/// A resource that is being converted. Its methods take dotted paths within `spec`, such as `strategy.type`.
struct Draft {
    /// How notes and errors name the resource: its file and line, its kind and its name.
    label: String,
    kind: String,
    group: String,
    name: String,
    spec: Value,
    original: Value,
    notes: Vec<String>,
    errors: Vec<String>,
}

fn json_pointer(path: &str) -> String {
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

    fn note(&mut self, path: &str, message: &str) {
        self.notes.push(format!("{}: spec.{path} {message}", self.label));
    }

    /// Records an error, which the user must resolve before any document is printed.
    fn reject(&mut self, path: &str, message: &str) {
        self.errors.push(format!("{}: spec.{path} {message}", self.label));
    }

    fn get(&self, path: &str) -> &Value {
        self.spec.pointer(&json_pointer(path)).unwrap_or(&Value::Null)
    }

    /// Removes a field, and returns its value unless that is null.
    fn take(&mut self, path: &str) -> Option<Value> {
        let (parent, field) = match path.rsplit_once('.') {
            Some((parent, field)) => (json_pointer(parent), field),
            None => (String::new(), path),
        };
        self.spec.pointer_mut(&parent)?.as_object_mut()?.remove(field).filter(|value| !value.is_null())
    }

    /// Sets a field, and creates its parents. Does nothing if a parent is not a map, which the schema check reports.
    fn put(&mut self, path: &str, value: impl Into<Value>) {
        let mut target = &mut self.spec;
        for field in path.split('.') {
            if !target.is_object() && !target.is_null() {
                return;
            }
            target = &mut target[field];
        }
        *target = value.into();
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

    /// Drops and reports the fields that `schema` does not have.
    fn prune(&mut self, schema: &Value) {
        let mut dropped = Vec::new();
        prune(&mut self.spec, schema, "", &mut dropped);
        for path in dropped {
            // Without one of its selectors, the resource would apply to more than it did.
            if path.to_lowercase().contains("selector") {
                self.reject(&path, "has no counterpart, and leaving it out would select more; choose another selector");
            } else {
                self.note(&path, "is dropped: defib has no such field");
            }
        }
    }
}

/// Removes null fields and those that `schema` does not have, and adds the paths of the latter to `dropped`.
fn prune(value: &mut Value, schema: &Value, path: &str, dropped: &mut Vec<String>) {
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known)) => fields.retain(|name, field| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            let Some(field_schema) = known.get(name) else {
                dropped.push(path);
                return false;
            };
            prune(field, field_schema, &path, dropped);
            !field.is_null()
        }),
        (Value::Array(items), _) => {
            for (index, item) in items.iter_mut().enumerate() {
                prune(item, &schema["items"], &format!("{path}[{index}]"), dropped);
            }
        }
        _ => {}
    }
}

impl Conversion {
    fn collect_messages(&mut self, draft: &mut Draft) {
        self.notes.append(&mut draft.notes);
        self.errors.append(&mut draft.errors);
    }

    fn leave_out(&mut self, draft: &Draft, why: &str) {
        self.notes.push(format!("{} is left out: {why}", draft.label));
    }
}

/// Converts resources into defib's own, and validates them. Each source comes with its place, as `FILE:LINE`.
pub fn resources(sources: Vec<(String, Value)>) -> Conversion {
    let mut conversion = Conversion::default();
    let definitions = definitions::all();
    let mut validated = Documents::default();
    for mut draft in sources.into_iter().map(|(place, source)| Draft::new(&place, source)) {
        match (&*draft.group, &*draft.kind) {
            ("intel.com", "GPURecoveryPlan") => intel::convert_plan(&mut draft),
            ("intel.com", "GPUFirmwareUpdate") => intel::convert_update(&mut draft),
            (dpf::GROUP, "BFB") => {}
            (dpf::GROUP, "DPUFlavor") => dpf::convert_flavor(&mut draft),
            (dpf::GROUP, "DPUSet") => dpf::convert_set(&mut draft),
            (dpf::GROUP, "DPUCluster") => dpf::convert_cluster(&mut draft),
            (group, kind) => {
                let why = match (group, kind) {
                    (dpf::GROUP, "DPU") => "defib makes each DPU from a DPUSet",
                    _ if stack::can_convert(group, kind) => "it is for `defib convert --values`",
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
        validated.read(Path::new(&draft.label), document.to_string().as_bytes());
        for problem in validated.problems.drain(..) {
            draft.errors.push(Problem { line: None, ..problem }.to_string());
        }
        conversion.collect_messages(&mut draft);
        conversion.documents.push(document);
    }
    conversion
}

/// Keeps the name, labels and annotations. What a server or a tool has added is no loss, and is dropped without a note.
fn metadata(draft: &mut Draft) -> Value {
    let old = draft.original["metadata"].clone();
    let mut new = json!({ "name": draft.name });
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
