//! Keeps the list in the docs equal to the tables.

use std::{fmt::Write, fs};

use defib_common::text::listed;

use super::table::{self, Row};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/signatures.md");
const MARKER: &str = "<!-- The rest is generated from agent/signatures/tables/*.yaml. -->\n";

fn names(row: &Row) -> String {
    match &row.xids[..] {
        [] => format!("`{}`", row.name),
        [code] => format!("`{}`", row.name.replace("{}", &code.to_string())),
        codes => format!("`{}` for {}", row.name.replace("{}", "N"), listed(codes)),
    }
}

fn list() -> String {
    let mut list = String::new();
    for (title, table) in table::TABLES {
        write!(list, "\n### {title}\n\n| Name | Action | Meaning | Source |\n|---|---|---|---|\n").unwrap();
        let mut rows = table::rows(table).unwrap();
        rows.sort_by_key(|row| row.xids.first().copied());
        for row in rows {
            let source = row.source.as_deref().unwrap_or("Xid catalog");
            writeln!(list, "| {} | {} | {} | {source} |", names(&row), row.action, row.explanation).unwrap();
        }
    }
    list
}

#[test]
fn the_docs_list_every_signature() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, listed) = page.split_once(MARKER).unwrap();
    if std::env::var_os("DEFIB_WRITE_DOCS").is_some() {
        return fs::write(PAGE, format!("{prose}{MARKER}{}", list())).unwrap();
    }
    assert!(
        listed == list(),
        "docs/signatures.md is stale; run DEFIB_WRITE_DOCS=1 cargo test --workspace --lib -- listing"
    );
}
