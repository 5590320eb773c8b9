//! Checks a document against a CRD's structural schema, in an API server's order: drop nulls, apply defaults, check
//! the schema, run the CEL rules.
//!
//! A general JSON Schema validator would do neither of the first two, would let unknown fields pass, and knows no lines.

use std::collections::HashMap;

use kube::core::cel::Validator;
use regex::Regex;
use serde_json::{Map, Value};

use super::{
    UnplacedProblem,
    yaml::{Located, Node},
};
use crate::text::{listed, nearest, printable};

/// Checks one document, and collects its problems.
#[derive(Default)]
pub struct Checker {
    problems: Vec<UnplacedProblem>,
    /// The line of each field that has been checked, by its path.
    lines: HashMap<String, u64>,
    /// The schema's patterns, compiled. One that does not compile is `None`, and matches nothing.
    patterns: HashMap<String, Option<Regex>>,
}

impl Checker {
    /// Returns the document with its defaults applied.
    pub fn check(&mut self, schema: &Value, document: &Located) -> Value {
        let value = self.check_value(schema, document, "");
        // The CEL rules assume well-typed fields.
        if self.problems.is_empty()
            && let Err(errors) = Validator::new().validate(schema, &value, None)
        {
            for error in errors.into_vec() {
                self.reject(&error.field_path, error.message);
            }
        }
        value
    }

    /// Records a problem with the field at `path`.
    pub fn reject(&mut self, path: &str, message: String) {
        self.problems.push(UnplacedProblem {
            line: self.lines.get(path).copied().unwrap_or(0),
            field: path.into(),
            message,
        });
    }

    pub fn has_problems(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn finish(self) -> Vec<UnplacedProblem> {
        self.problems
    }

    /// Returns the value with its defaults applied.
    fn check_value(&mut self, schema: &Value, located: &Located, path: &str) -> Value {
        self.lines.insert(path.into(), located.line);
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return located.to_json();
        }
        let expected = schema["type"].as_str().unwrap_or("integer or string");
        let error = match &located.node {
            Node::Map(fields) if expected == "object" => return self.check_object(schema, fields, located.line, path),
            Node::List(items) if expected == "array" => return self.check_array(schema, items, path),
            Node::Scalar(Value::String(text)) if expected.contains("string") => self.check_string(schema, text),
            Node::Scalar(Value::Number(number)) if expected.contains("integer") => check_integer(schema, number),
            Node::Scalar(Value::Bool(_)) if expected == "boolean" => None,
            found => Some(wrong_type(schema, expected, found)),
        };
        if let Some(message) = error {
            self.reject(path, message);
        }
        located.to_json()
    }

    fn check_object(&mut self, schema: &Value, fields: &[(String, Located)], line: u64, path: &str) -> Value {
        let child_path = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
        let no_properties = Map::new();
        let properties = schema["properties"].as_object().unwrap_or(&no_properties);
        let mut object = Map::new();
        // A required field that was misspelt is not also reported as missing.
        let mut misspelt = Vec::new();
        if let Some(most) = schema["maxProperties"].as_u64()
            && fields.len() as u64 > most
        {
            self.reject(path, format!("has {} entries; the limit is {most}", fields.len()));
        }
        for (name, value) in fields {
            match properties.get(name).or(schema.get("additionalProperties")) {
                Some(_) if matches!(value.node, Node::Null) => {}
                Some(schema) => {
                    object.insert(name.clone(), self.check_value(schema, value, &child_path(name)));
                }
                None => {
                    let meant = nearest(name, properties.keys().map(String::as_str));
                    let message = match meant {
                        Some(meant) => format!("is not a field; did you mean {meant}?"),
                        None => format!("is not a field; the fields here are {}", listed(properties.keys())),
                    };
                    if let Some(meant) = meant {
                        misspelt.push(meant);
                    }
                    self.problems.push(UnplacedProblem { line: value.line, field: child_path(name), message });
                }
            }
        }
        for (name, property) in properties {
            if let Some(default) = property.get("default")
                && !default.is_null()
                && !object.contains_key(name)
            {
                object.insert(
                    name.clone(),
                    self.check_value(property, &Located::from_json(default, line), &child_path(name)),
                );
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !object.contains_key(name) && !misspelt.contains(&name) {
                self.problems.push(UnplacedProblem {
                    line,
                    field: child_path(name),
                    message: "is required; add it".into(),
                });
            }
        }
        object.into()
    }

    fn check_array(&mut self, schema: &Value, items: &[Located], path: &str) -> Value {
        if let Some(most) = schema["maxItems"].as_u64()
            && items.len() as u64 > most
        {
            self.reject(path, format!("has {} items; the limit is {most}", items.len()));
            return Value::Null;
        }
        let items = items.iter().enumerate();
        items.map(|(index, item)| self.check_value(&schema["items"], item, &format!("{path}[{index}]"))).collect()
    }

    /// Returns what is wrong with the string, if anything.
    fn check_string(&mut self, schema: &Value, text: &str) -> Option<String> {
        let shown = printable(text, 60);
        let length = text.chars().count() as u64;
        if let Some(values) = schema["enum"].as_array()
            && !values.iter().any(|value| value == text)
        {
            let values = values.iter().filter_map(Value::as_str);
            let hint = nearest(text, values.clone()).map(|meant| format!(" (did you mean {meant}?)"));
            return Some(format!("\"{shown}\" is not one of {}{}", listed(values), hint.unwrap_or_default()));
        }
        if let Some(most) = schema["maxLength"].as_u64()
            && length > most
        {
            return Some(format!("has {length} characters; the limit is {most}"));
        }
        if schema["minLength"].as_u64().is_some_and(|least| length < least) {
            return Some("is empty; fill it in or remove it".into());
        }
        if schema["format"] == "date-time" && !self.is_date_time(text) {
            return Some(format!("\"{shown}\" is not a time with its offset; write it as 2030-01-31T18:00:00Z"));
        }
        let pattern = schema["pattern"].as_str()?;
        if self.matches(pattern, text) {
            return None;
        }
        Some(match schema["example"].as_str() {
            Some(example) => format!("\"{shown}\" is malformed; write it like \"{example}\" (it must match {pattern})"),
            None => format!("\"{shown}\" is malformed; it must match {pattern}"),
        })
    }

    /// Whether `text` is an RFC 3339 time. jiff alone accepts more than that.
    fn is_date_time(&mut self, text: &str) -> bool {
        const RFC_3339: &str = r"^[0-9-]{10}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})$";
        self.matches(RFC_3339, text) && text.parse::<jiff::Timestamp>().is_ok()
    }

    fn matches(&mut self, pattern: &str, text: &str) -> bool {
        let compiled = self.patterns.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
        compiled.as_ref().is_some_and(|pattern| pattern.is_match(text))
    }
}

/// Returns what is wrong with the number, if anything.
fn check_integer(schema: &Value, number: &serde_json::Number) -> Option<String> {
    let Some(whole) = number.as_i128() else { return Some(format!("{number} is not a whole number")) };
    if let Some(values) = schema["enum"].as_array()
        && !values.iter().any(|value| value.as_number() == Some(number))
    {
        return Some(format!("{number} is not one of {}", listed(values.iter().filter_map(Value::as_number))));
    }
    if let Some(least) = schema["minimum"].as_f64()
        && (whole as f64) < least
    {
        return Some(format!("{number} is too small; the minimum is {least}"));
    }
    if let Some(most) = schema["maximum"].as_f64()
        && whole as f64 > most
    {
        return Some(format!("{number} is too large; the maximum is {most}"));
    }
    None
}

fn wrong_type(schema: &Value, expected: &str, found: &Node) -> String {
    match (expected, found) {
        ("string", Node::Scalar(scalar)) => {
            let read_as = if scalar.is_boolean() { "true or false" } else { "a number" };
            let example = schema["example"].as_str().map(|example| format!(", as in \"{example}\""));
            format!("must be text, but YAML reads it as {read_as}; add quotes{}", example.unwrap_or_default())
        }
        ("string", _) => "must be text".into(),
        ("boolean", _) => "must be true or false, without quotes".into(),
        ("integer", _) => "must be a whole number, without quotes or a unit".into(),
        ("array", _) => "must be a list; write it as [a, b], or as lines that start with -".into(),
        ("object", _) => "must be a map of fields; check the indentation".into(),
        _ => "must be a whole number or a percentage".into(),
    }
}
