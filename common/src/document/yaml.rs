//! YAML as a tree that remembers line numbers.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::{Error, Spanned, UserMessageFormatter, budget::BudgetBreach};

use super::UnplacedProblem;

/// The deepest resource has seven levels.
const MAX_DEPTH: usize = 32;
const MAX_DOCUMENTS: usize = 1000;

/// A YAML node with its line number.
pub struct Located {
    /// The node's line, from 1. For a field's value, it is the line of the key.
    pub line: u64,
    pub node: Node,
}

pub enum Node {
    Null,
    Scalar(Value),
    List(Vec<Located>),
    Map(Vec<(String, Located)>),
}

impl Located {
    pub fn get(&self, field: &str) -> Option<&Located> {
        let Node::Map(fields) = &self.node else { return None };
        fields.iter().find(|(name, _)| name == field).map(|(_, value)| value)
    }

    /// The value of `field`, if it is a string.
    pub fn text(&self, field: &str) -> Option<&str> {
        let Node::Scalar(value) = &self.get(field)?.node else { return None };
        value.as_str()
    }

    /// The names and lines of the fields below this node that have no value, as an unset template variable leaves them.
    pub fn blank_fields(&self) -> Vec<(&str, u64)> {
        match &self.node {
            Node::List(items) => items.iter().flat_map(Self::blank_fields).collect(),
            Node::Map(fields) => fields
                .iter()
                .flat_map(|(name, value)| {
                    if matches!(value.node, Node::Null) {
                        vec![(name.as_str(), value.line)]
                    } else {
                        value.blank_fields()
                    }
                })
                .collect(),
            _ => Vec::new(),
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.node {
            Node::Null => Value::Null,
            Node::Scalar(value) => value.clone(),
            Node::List(items) => items.iter().map(Self::to_json).collect(),
            Node::Map(fields) => fields.iter().map(|(name, value)| (name.clone(), value.to_json())).collect(),
        }
    }

    /// Converts a JSON value, and puts all of its nodes on `line`.
    pub fn from_json(value: &Value, line: u64) -> Self {
        let node = match value {
            Value::Null => Node::Null,
            Value::Array(items) => Node::List(items.iter().map(|item| Self::from_json(item, line)).collect()),
            Value::Object(fields) => {
                Node::Map(fields.iter().map(|(name, value)| (name.clone(), Self::from_json(value, line))).collect())
            }
            scalar => Node::Scalar(scalar.clone()),
        };
        Self { line, node }
    }
}

impl From<Spanned<Node>> for Located {
    fn from(spanned: Spanned<Node>) -> Self {
        Self { line: spanned.referenced.line(), node: spanned.value }
    }
}

/// Parses every document in `text`.
pub fn parse(text: &str) -> Result<Vec<Located>, UnplacedProblem> {
    let options = serde_saphyr::options! {
        // One anchor may serve every item of a list. The limit on what aliases expand to is what stops an explosion.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: MAX_DOCUMENTS,
            enforce_alias_anchor_ratio: false,
        },
        with_snippet: false,
    };
    let documents: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = paste_mistake(text).unwrap_or_else(|| explain(&error));
        UnplacedProblem { line: error.location().map_or(0, |location| location.line()), field: String::new(), message }
    })?;
    Ok(documents.into_iter().map(Located::from).collect())
}

/// Looks for what comes along when YAML is copied from a web page. Such debris is hard to see, and the parser blames
/// something else.
fn paste_mistake(text: &str) -> Option<String> {
    if text.lines().any(|line| line.starts_with("```")) {
        return Some("has a Markdown fence; remove the ``` lines".into());
    }
    let index = text.lines().position(|line| line.contains('\u{a0}'))?;
    Some(format!("has a non-breaking space on line {}; type a plain one in its place", index + 1))
}

fn explain(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("is nested deeper than the limit of {MAX_DEPTH} levels; check its brackets and indentation")
        }
        Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
            format!("has more than the limit of {MAX_DOCUMENTS} documents; split it")
        }
        Error::Budget { .. } => "is too large once its aliases are expanded; split it".into(),
        _ => format!("is not valid YAML: {}", error.render_with_formatter(&UserMessageFormatter)),
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element::<Spanned<Node>>()? {
            items.push(item.into());
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, node)) = access.next_entry::<Spanned<String>, Node>()? {
            fields.push((key.value, Located { line: key.referenced.line(), node }));
        }
        Ok(Node::Map(fields))
    }
}
