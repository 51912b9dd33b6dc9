//! The paths by which a user names the crates' items.

use std::collections::HashMap;

use serde_json::Value;

use super::{entry, variant};
use crate::json::{items, text};

/// One public path.
pub(super) struct Export<'a> {
    pub(super) path: String,
    /// The JSON of its crate.
    pub(super) docs: &'a Value,
    /// Its item, unless an earlier path or another crate has that.
    pub(super) definition: Option<&'a Value>,
}

/// Every public path of some crates.
#[derive(Default)]
pub(super) struct Exports<'a> {
    pub(super) all: Vec<Export<'a>>,
    /// The first public path of each item, by the path of its definition.
    public: HashMap<Vec<&'a str>, String>,
}

impl<'a> Exports<'a> {
    pub(super) fn of(crates: &'a [Value]) -> Self {
        let mut exports = Self::default();
        for docs in crates {
            let root = entry(&docs["index"], &docs["root"]);
            exports.add(docs, &docs["root"], text(&root["name"]).into());
        }
        exports
    }

    fn add(&mut self, docs: &'a Value, id: &Value, path: String) {
        let item = entry(&docs["index"], id);
        let is_first = item["crate_id"] == 0 && !self.public.contains_key(&defined_at(docs, id));
        if is_first {
            self.public.insert(defined_at(docs, id), path.clone());
        }
        self.all.push(Export {
            path: path.clone(),
            docs,
            definition: is_first.then_some(item),
        });
        for id in items(&item["inner"]["module"]["items"]) {
            let member = entry(&docs["index"], id);
            let (id, name) = match variant(&member["inner"]) {
                ("use", import) if import["is_glob"] == true => panic!("{path} exports a glob"),
                ("use", import) => (&import["id"], &import["name"]),
                _ => (id, &member["name"]),
            };
            self.add(docs, id, format!("{path}::{}", text(name)));
        }
    }

    /// The public path of the constant that an expression names, or else the expression.
    pub(super) fn constant<'b>(&'b self, expression: &'b str) -> &'b str {
        let named = |export: &&Export| export.path.rsplit("::").next() == Some(expression);
        self.all
            .iter()
            .find(named)
            .map_or(expression, |export| &export.path)
    }

    /// The public path of an item of any crate.
    pub(super) fn path(&self, docs: &Value, id: &Value) -> String {
        let definition = defined_at(docs, id);
        if let Some(path) = self.public.get(&definition) {
            return path.clone();
        }
        // rustdoc gives only the private path of other crates' items. Compiling the program
        // against the release shows whether this guess at the public one is right.
        match definition[..] {
            ["std", "os", "fd", .., name] => format!("std::os::fd::{name}"),
            ["std", "sync", "mpsc", .., name] => format!("std::sync::mpsc::{name}"),
            ["core" | "alloc" | "std", module, .., name] => format!("std::{module}::{name}"),
            ["zerocopy", "byteorder", ..] => definition.join("::"),
            ["serde_core", .., name] => format!("serde::{name}"),
            [library, .., name] => format!("{library}::{name}"),
            _ => panic!("rustdoc gives no path for item {id}"),
        }
    }
}

fn defined_at<'a>(docs: &'a Value, id: &Value) -> Vec<&'a str> {
    items(&entry(&docs["paths"], id)["path"])
        .map(text)
        .collect()
}
