//! Reads resources from YAML files, and judges them as an API server would: by the schemas of their CRDs.

mod schema;
mod site_rule;
mod yaml;

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use jiff::tz::TimeZone;
use kube::{CustomResourceExt, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::site_rule::SiteRule;
use self::{
    schema::Checker,
    yaml::{Located, Node},
};
use crate::{
    resources::{
        API_VERSION, BFB, DPUCluster, DPUFlavor, DPUSet, DriverUpgrade, FaultSignatures, GPUFirmwareUpdate,
        GPURecoveryPlan, NAME_PATTERN, RecoveryApproval, RecoveryRequest,
    },
    text::{decode, fingerprint, listed, nearest, printable},
};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 1000;
/// The most problems that are reported for one file, since more help nobody.
const MAX_PROBLEMS: usize = 20;
const SIGNATURES: &str = "FaultSignatures";
const KINDS: [&str; 10] = [
    "GPURecoveryPlan",
    "RecoveryApproval",
    "RecoveryRequest",
    "GPUFirmwareUpdate",
    "DriverUpgrade",
    "BFB",
    "DPUFlavor",
    "DPUSet",
    "DPUCluster",
    SIGNATURES,
];

/// Something wrong with a file, and what to do about it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Problem {
    pub file: String,
    pub line: Option<u64>,
    pub field: Option<String>,
    pub message: String,
}

impl Problem {
    pub fn with_file(file: &Path, message: impl Into<String>) -> Self {
        Self { file: file.display().to_string(), line: None, field: None, message: message.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let field = self.field.as_ref().map(|field| format!(" {}:", printable(field, 200))).unwrap_or_default();
        write!(f, "{}{line}:{field} {}", printable(&self.file, 4096), printable(&self.message, 600))
    }
}

/// A problem that has yet to be given its file's name. A `line` of 0 or an empty `field` means that there is none.
struct UnplacedProblem {
    line: u64,
    field: String,
    message: String,
}

/// The resources read so far. They are usable only if there are no problems.
#[derive(Clone, Debug, Default)]
pub struct Documents {
    pub plans: Vec<GPURecoveryPlan>,
    pub approvals: Vec<RecoveryApproval>,
    pub requests: Vec<RecoveryRequest>,
    pub updates: Vec<GPUFirmwareUpdate>,
    pub upgrades: Vec<DriverUpgrade>,
    pub bfbs: Vec<BFB>,
    pub flavors: Vec<DPUFlavor>,
    pub dpu_sets: Vec<DPUSet>,
    pub dpu_clusters: Vec<DPUCluster>,
    pub site_rules: Vec<SiteRule>,
    pub problems: Vec<Problem>,
    /// Files with no content at all, as a save that failed leaves them. What they held is missing.
    pub empty_files: Vec<Problem>,
    /// Probable mistakes that an API server would accept too.
    pub warnings: Vec<Problem>,
    /// Where each kind and name was defined.
    origins: BTreeMap<(String, String), String>,
    skips_other_kinds: bool,
}

impl Documents {
    /// Reads `FaultSignatures` and passes over all else, for an agent whose other resources are in a cluster.
    pub fn signatures_only() -> Self {
        Self { skips_other_kinds: true, ..Self::default() }
    }

    /// Reads the `.yaml`, `.yml` and `.json` files in a folder, but not hidden ones or those in its subfolders.
    pub fn read_folder(&mut self, folder: &Path) {
        match resource_files(folder) {
            Ok(files) if files.len() > MAX_FILES => {
                let message = format!("holds more than {MAX_FILES} files; remove spent approvals, or join files");
                self.problems.push(Problem::with_file(folder, message));
            }
            Ok(files) => {
                self.warn_of_subfolders(folder);
                for file in files {
                    // Opening a pipe would wait for ever.
                    if fs::metadata(&file).is_ok_and(|metadata| !metadata.is_file()) {
                        self.problems.push(Problem::with_file(&file, "is not a regular file; move it elsewhere"));
                    } else {
                        self.read_file(&file);
                    }
                }
            }
            Err(error) => self.problems.push(Problem::with_file(folder, format!("cannot be listed: {error}"))),
        }
    }

    /// Warns of each subfolder that holds resource files, since they are not read.
    fn warn_of_subfolders(&mut self, folder: &Path) {
        let Ok(entries) = fs::read_dir(folder) else { return };
        for entry in entries.flatten() {
            let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
            let path = entry.path();
            if !is_hidden && resource_files(&path).is_ok_and(|files| !files.is_empty()) {
                self.warnings.push(Problem::with_file(&path, "is not read; move its files up a level"));
            }
        }
    }

    pub fn read_file(&mut self, file: &Path) {
        match fs::File::open(file) {
            Ok(reader) => self.read(file, reader),
            Err(error) => self.problems.push(Problem::with_file(file, format!("cannot be read: {error}"))),
        }
    }

    /// Reads the resources in `reader`. `file` only names it in messages.
    pub fn read(&mut self, file: &Path, reader: impl Read) {
        let text = match read_text(file, reader) {
            Ok(text) => text,
            Err(problem) => return self.problems.push(problem),
        };
        if text.trim().is_empty() {
            let message = "is empty, as after a failed save; restore it, remove it, or put a # comment in it";
            return self.empty_files.push(Problem::with_file(file, message));
        }
        let mut problems: Vec<_> = match yaml::parse(&text) {
            Ok(documents) if documents.iter().all(|document| matches!(document.node, Node::Null)) => {
                return self.warnings.push(Problem::with_file(file, "holds no resource"));
            }
            Ok(documents) => documents.iter().flat_map(|document| self.add(file, document)).collect(),
            Err(problem) => vec![problem],
        };
        problems.sort_by_key(|problem| problem.line);
        self.problems.extend(problems.into_iter().take(MAX_PROBLEMS).map(|problem| problem.in_file(file)));
    }

    /// Each resource's kind and name.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.origins.keys().map(|(kind, name)| (&**kind, &**name))
    }

    /// Where a resource was defined, as `FILE:LINE`.
    pub fn origin(&self, kind: &str, name: &str) -> &str {
        self.origins.get(&(kind.into(), name.into())).map_or("", String::as_str)
    }

    /// Checks and stores one document, or each item of a `List`. Returns the problems that it found.
    fn add(&mut self, file: &Path, document: &Located) -> Vec<UnplacedProblem> {
        let problem = |field: &str, message: String| {
            vec![UnplacedProblem { line: document.get(field).unwrap_or(document).line, field: field.into(), message }]
        };
        let kind = match (&document.node, document.text("kind"), document.get("items").map(|items| &items.node)) {
            (Node::Null, ..) => return Vec::new(),
            (_, Some(kind), Some(Node::List(items))) if kind.ends_with("List") => {
                return items.iter().flat_map(|item| self.add(file, item)).collect();
            }
            (_, kind, _)
                if self.skips_other_kinds && kind.and_then(|kind| nearest(kind, KINDS)) != Some(SIGNATURES) =>
            {
                return Vec::new();
            }
            (Node::Map(_), Some(kind), _) => kind,
            (Node::Map(_), None, _) => return problem("kind", format!("is required; use one of {}", listed(KINDS))),
            _ => return problem("", "is not a resource; expected fields apiVersion, kind, metadata and spec".into()),
        };
        if KINDS.contains(&kind) && document.text("apiVersion") != Some(API_VERSION) {
            return problem("apiVersion", format!("must be {API_VERSION}"));
        }
        self.warn_of_blank_approval_fields(file, kind, document);
        let added = match kind {
            "GPURecoveryPlan" => parse_resource(document).map(|plan| store(&mut self.plans, plan)),
            "RecoveryApproval" => parse_resource(document).map(|approval| store(&mut self.approvals, approval)),
            "RecoveryRequest" => parse_resource(document).map(|request| store(&mut self.requests, request)),
            "GPUFirmwareUpdate" => parse_resource(document).map(|update| store(&mut self.updates, update)),
            "DriverUpgrade" => parse_resource(document).map(|upgrade| store(&mut self.upgrades, upgrade)),
            "BFB" => parse_resource(document).map(|bfb| store(&mut self.bfbs, bfb)),
            "DPUFlavor" => parse_resource(document).map(|flavor| store(&mut self.flavors, flavor)),
            "DPUSet" => parse_resource(document).map(|set| store(&mut self.dpu_sets, set)),
            "DPUCluster" => parse_resource(document).map(|cluster| store(&mut self.dpu_clusters, cluster)),
            "DPU" => {
                return problem(
                    "kind",
                    "a DPU is made by the reconciler; write a DPUSet, with a dpuSelector for one card".into(),
                );
            }
            SIGNATURES => parse_resource(document).map(|signatures: FaultSignatures| {
                let name = signatures.name_any();
                self.site_rules.extend(SiteRule::locate(signatures.spec.rules, file, document));
                name
            }),
            _ => {
                let hint = nearest(kind, KINDS).map_or_else(|| format!("one of {}", listed(KINDS)), String::from);
                return problem("kind", format!("{kind:?} is not a kind that defib reads; use {hint}"));
            }
        };
        let name = match added {
            Ok(name) => name,
            Err(problems) => return problems,
        };
        match self.origins.insert((kind.into(), name.clone()), format!("{}:{}", file.display(), document.line)) {
            Some(other) => problem("metadata", format!("a {kind} named {name} is also at {other}; rename one")),
            None => Vec::new(),
        }
    }

    /// A blank field is dropped, which can leave an approval wider than its author meant.
    fn warn_of_blank_approval_fields(&mut self, file: &Path, kind: &str, document: &Located) {
        let Some(spec) = document.get("spec") else { return };
        let approvals = if kind == "RecoveryApproval" { Some(spec) } else { spec.get("approvals") };
        let Some(approvals) = approvals else { return };
        for (field, line) in approvals.blank_fields() {
            self.warnings.push(Problem {
                line: Some(line),
                field: Some(field.into()),
                ..Problem::with_file(file, "is blank, so it does not limit the approval; fill it in or remove it")
            });
        }
    }
}

impl UnplacedProblem {
    fn in_file(self, file: &Path) -> Problem {
        Problem {
            line: Some(self.line).filter(|&line| line > 0),
            field: Some(self.field).filter(|field| !field.is_empty()),
            ..Problem::with_file(file, self.message)
        }
    }
}

fn read_text(file: &Path, reader: impl Read) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let read = reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    read.map_err(|error| Problem::with_file(file, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::with_file(file, "is larger than the limit of 1 MiB; split it"));
    }
    let text = decode(&bytes).filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Problem::with_file(file, "is not UTF-8 text; save the file as UTF-8"))?;
    // Joining files with cat leaves a byte order mark at the start of each.
    Ok(text.replace("\n\u{feff}", "\n"))
}

/// Reads resources of any kind without checking them, each with its line. A `List` gives its items.
pub fn read_unchecked(file: &Path, reader: impl Read) -> Result<Vec<(u64, Value)>, Problem> {
    let documents = yaml::parse(&read_text(file, reader)?).map_err(|problem| problem.in_file(file))?;
    let mut resources: Vec<&Located> = Vec::new();
    for document in &documents {
        if let Some(Located { node: Node::List(items), .. }) = document.get("items") {
            resources.extend(items);
        } else if !matches!(document.node, Node::Null) {
            resources.push(document);
        }
    }
    Ok(resources.into_iter().map(|resource| (resource.line, resource.to_json())).collect())
}

fn resource_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending)) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Adds the resource to the list, and returns its name.
fn store<K: ResourceExt>(list: &mut Vec<K>, resource: K) -> String {
    let name = resource.name_any();
    list.push(resource);
    name
}

/// Checks a document as an API server would, and turns it into a `K` with its defaults applied.
fn parse_resource<K: CustomResourceExt + DeserializeOwned>(document: &Located) -> Result<K, Vec<UnplacedProblem>> {
    let schema = schema_of::<K>();
    let mut checker = Checker::default();
    let mut value = checker.check(&schema, document);
    check_time_zones(&value, &mut checker);
    check_approval_ids(&value, &mut checker);
    generate_name(&mut value, &mut checker);
    let problems = checker.finish();
    if !problems.is_empty() {
        return Err(problems);
    }
    // Only defib writes status, so a saved copy of an object must not bring one in.
    if let Some(fields) = value.as_object_mut() {
        fields.remove("status");
    }
    serde_json::from_value(value).map_err(|error| {
        vec![UnplacedProblem { line: document.line, field: String::new(), message: error.to_string() }]
    })
}

/// The CRD's schema, with the parts that an API server has built in.
fn schema_of<K: CustomResourceExt>() -> Value {
    let version = K::crd().spec.versions.into_iter().next();
    let mut schema = json!(version.and_then(|version| version.schema?.open_api_v3_schema));
    let anything = json!({ "x-kubernetes-preserve-unknown-fields": true });
    let strings = json!({ "type": "object", "additionalProperties": { "type": "string" } });
    let mut metadata = json!({
        "name": { "type": "string", "maxLength": 253, "pattern": NAME_PATTERN, "example": "arc-b580" },
        "generateName": { "type": "string", "maxLength": 245, "pattern": "^[a-z0-9][-.a-z0-9]*$", "example": "arc-" },
        "labels": strings,
        "annotations": strings,
    });
    for field in [
        "namespace",
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "selfLink",
        "finalizers",
        "ownerReferences",
        "managedFields",
    ] {
        metadata[field] = anything.clone();
    }
    schema["required"] = json!(["metadata", "spec"]);
    schema["properties"]["metadata"] = json!({ "type": "object", "properties": metadata });
    for field in ["apiVersion", "kind", "status"] {
        schema["properties"][field] = anything.clone();
    }
    if ["GPURecoveryPlan", "DPUFlavor"].contains(&&*K::api_resource().kind) {
        // Every field of these kinds is optional, so the spec may be left out.
        schema["properties"]["spec"]["default"] = json!({});
    }
    schema
}

/// Names a document that has only a `generateName`.
///
/// An API server would add random letters. Here the name must be the same at each reload, or what was revoked or
/// carried out would come back as new. Approvals and requests cannot change, so their content tells them apart.
fn generate_name(document: &mut Value, checker: &mut Checker) {
    let metadata = &document["metadata"];
    if !metadata.is_object() || metadata.get("name").is_some() {
        return;
    }
    let Some(prefix) = metadata["generateName"].as_str() else {
        if !checker.has_problems() {
            checker.reject("metadata", "has neither name nor generateName; add a name".into());
        }
        return;
    };
    let mut content = serde_json::Map::new();
    if matches!(document["kind"].as_str(), Some("RecoveryApproval" | "RecoveryRequest")) {
        content = document["spec"].as_object().cloned().unwrap_or_default();
        content.retain(|field, _| !["comment", "revoked", "revokedBy", "releasedBy"].contains(&field.as_str()));
        content.sort_keys();
    }
    document["metadata"]["name"] = format!("{prefix}{}", fingerprint(&json!(content).to_string(), 4)).into();
}

/// Each approval in a plan, with its path in the document.
fn plan_approvals(document: &Value) -> impl Iterator<Item = (String, &Value)> {
    let approvals = document["spec"]["approvals"].as_array().into_iter().flatten();
    approvals.enumerate().map(|(index, approval)| (format!("spec.approvals[{index}]"), approval))
}

fn check_time_zones(document: &Value, checker: &mut Checker) {
    for (path, approval) in plan_approvals(document).chain([("spec".to_owned(), &document["spec"])]) {
        if let Some(zone) = approval["window"]["timeZone"].as_str().filter(|zone| TimeZone::get(zone).is_err()) {
            let message = format!("{zone:?} is not a time zone; use an IANA name such as Europe/Berlin");
            checker.reject(&format!("{path}.window.timeZone"), message);
        }
    }
}

fn check_approval_ids(document: &Value, checker: &mut Checker) {
    let mut seen = Vec::new();
    for (path, approval) in plan_approvals(document) {
        if let Some(id) = approval["id"].as_str() {
            if seen.contains(&id) {
                checker.reject(&format!("{path}.id"), format!("{id:?} is used twice in this plan; rename one"));
            }
            seen.push(id);
        }
    }
}

#[cfg(test)]
mod tests;
