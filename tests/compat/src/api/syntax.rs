//! Writes rustdoc's types, bounds and generics as Rust.

use serde_json::Value;

use super::exports::Exports;
use super::{entry, variant};
use crate::json::{items, text};

/// Writes the types of one crate, in one scope.
#[derive(Clone)]
pub(super) struct Printer<'a> {
    docs: &'a Value,
    exports: &'a Exports<'a>,
    /// What stands for `Self`.
    this: String,
    /// What stands for an elided lifetime.
    elided: &'static str,
}

/// The generics of a check.
#[derive(Clone, Default)]
pub(super) struct Generics {
    pub(super) lifetimes: Vec<String>,
    /// Types and constants, as they are declared.
    pub(super) parameters: Vec<String>,
    /// The same, as they are passed on.
    pub(super) arguments: Vec<String>,
    pub(super) predicates: Vec<String>,
}

impl Generics {
    /// These and those of an inner item.
    pub(super) fn and(mut self, inner: Self) -> Self {
        self.lifetimes.extend(inner.lifetimes);
        self.parameters.extend(inner.parameters);
        self.arguments.extend(inner.arguments);
        self.predicates.extend(inner.predicates);
        self
    }

    /// `<'a, T, const N: usize>`.
    pub(super) fn declaration(&self) -> String {
        enclose("<", &[&self.lifetimes[..], &self.parameters].concat(), ">")
    }

    /// `<'a, T, N>`.
    pub(super) fn application(&self) -> String {
        enclose("<", &[&self.lifetimes[..], &self.arguments].concat(), ">")
    }

    /// `::<T, N>`.
    pub(super) fn turbofish(&self) -> String {
        enclose("::<", &self.arguments, ">")
    }

    /// ` where T: Clone`.
    pub(super) fn clause(&self) -> String {
        enclose(" where ", &self.predicates, "")
    }
}

fn enclose(open: &str, list: &[String], close: &str) -> String {
    match list {
        [] => String::new(),
        _ => format!("{open}{}{close}", list.join(", ")),
    }
}

impl<'a> Printer<'a> {
    pub(super) fn new(docs: &'a Value, exports: &'a Exports<'a>) -> Self {
        Self {
            docs,
            exports,
            this: "Self".into(),
            elided: "'_",
        }
    }

    pub(super) fn with_this(&self, this: &str) -> Self {
        Self {
            this: this.into(),
            ..self.clone()
        }
    }

    pub(super) fn with_elided(&self, elided: &'static str) -> Self {
        Self {
            elided,
            ..self.clone()
        }
    }

    /// The items with these IDs. Private and hidden ones are left out.
    pub(super) fn items(&self, ids: &'a Value) -> impl Iterator<Item = &'a Value> {
        let index = &self.docs["index"];
        items(ids)
            .map(|id| entry(index, id))
            .filter(|item| !item.is_null())
    }

    pub(super) fn ty(&self, ty: &Value) -> String {
        let (kind, inner) = variant(ty);
        match kind {
            "resolved_path" => self.path(inner),
            "generic" if inner == "Self" => self.this.clone(),
            "primitive" if inner == "never" => "!".into(),
            "generic" | "primitive" => text(inner).into(),
            "tuple" => format!(
                "({})",
                items(inner).map(|ty| self.ty(ty) + ",").collect::<String>()
            ),
            "slice" => format!("[{}]", self.ty(inner)),
            "array" => format!("[{}; {}]", self.ty(&inner["type"]), text(&inner["len"])),
            "impl_trait" => format!("impl {}", self.bounds(inner)),
            "dyn_trait" => {
                let traits = items(&inner["traits"]).map(|bound| self.path(&bound["trait"]));
                let lifetime = inner["lifetime"].as_str().map(String::from);
                format!(
                    "(dyn {})",
                    traits.chain(lifetime).collect::<Vec<_>>().join(" + ")
                )
            }
            "borrowed_ref" => {
                let mutable = if inner["is_mutable"] == true {
                    "mut "
                } else {
                    ""
                };
                let lifetime = self.lifetime(&inner["lifetime"]);
                format!("&{lifetime} {mutable}{}", self.ty(&inner["type"])).replace("&'_ ", "&")
            }
            "qualified_path" => {
                let (base, name) = (self.ty(&inner["self_type"]), text(&inner["name"]));
                let arguments = self.arguments(&inner["args"]);
                format!(
                    "<{base} as {}>::{name}{arguments}",
                    self.path(&inner["trait"])
                )
            }
            _ => panic!("teach this module the type {ty}"),
        }
    }

    /// A type or trait, with its arguments.
    pub(super) fn path(&self, path: &Value) -> String {
        self.name(path) + &self.arguments(&path["args"])
    }

    /// A type or trait, without its arguments.
    pub(super) fn name(&self, path: &Value) -> String {
        self.exports.path(self.docs, &path["id"])
    }

    fn lifetime<'b>(&self, lifetime: &'b Value) -> &'b str {
        lifetime
            .as_str()
            .filter(|name| *name != "'_")
            .unwrap_or(self.elided)
    }

    fn arguments(&self, arguments: &Value) -> String {
        if let Some(call) = arguments.get("parenthesized") {
            // A closure's type elides lifetimes of its own.
            let inner = self.with_elided("'_");
            let inputs: Vec<_> = items(&call["inputs"]).map(|ty| inner.ty(ty)).collect();
            return format!("({}){}", inputs.join(", "), inner.output(&call["output"]));
        }
        let angled = &arguments["angle_bracketed"];
        let plain = items(&angled["args"]).map(|argument| match variant(argument) {
            ("lifetime", lifetime) => self.lifetime(lifetime).into(),
            // rustdoc has not evaluated it, so the compiler must infer it.
            ("const", constant) if constant["expr"] == "{ _ }" => "_".into(),
            ("const", constant) => {
                let written = constant["value"]
                    .as_str()
                    .unwrap_or(text(&constant["expr"]));
                format!("{{ {} }}", self.exports.constant(written))
            }
            (_, ty) => self.ty(ty),
        });
        let constraints = items(&angled["constraints"]).map(|constraint| {
            let name = text(&constraint["name"]);
            match variant(&constraint["binding"]) {
                ("equality", term) => format!("{name} = {}", self.ty(&term["type"])),
                (_, bounds) => format!("{name}: {}", self.bounds(bounds)),
            }
        });
        enclose("<", &plain.chain(constraints).collect::<Vec<_>>(), ">")
    }

    /// ` -> T`, or nothing.
    pub(super) fn output(&self, ty: &Value) -> String {
        match ty {
            Value::Null => String::new(),
            _ => format!(" -> {}", self.ty(ty)),
        }
    }

    pub(super) fn bounds(&self, bounds: &Value) -> String {
        let bounds = items(bounds).map(|bound| match variant(bound) {
            ("trait_bound", bound) if bound["modifier"] == "maybe" => "?Sized".into(),
            ("trait_bound", bound) => self.path(&bound["trait"]),
            ("outlives", lifetime) => self.lifetime(lifetime).into(),
            (_, captured) => {
                let names: Vec<_> = items(captured).map(|name| text(variant(name).1)).collect();
                format!("use<{}>", names.join(", "))
            }
        });
        bounds.collect::<Vec<_>>().join(" + ")
    }

    pub(super) fn generics(&self, generics: &Value) -> Generics {
        let mut result = Generics::default();
        for parameter in items(&generics["params"]) {
            let name = text(&parameter["name"]).to_owned();
            match variant(&parameter["kind"]) {
                ("lifetime", _) => result.lifetimes.push(name),
                ("const", constant) => {
                    result
                        .parameters
                        .push(format!("const {name}: {}", self.ty(&constant["type"])));
                    result.arguments.push(name);
                }
                // It is written as `impl Trait` among the inputs.
                (_, ty) if ty["is_synthetic"] == true => {}
                (_, ty) => {
                    result
                        .parameters
                        .push(format!("{name}: {}", self.bounds(&ty["bounds"])));
                    result.arguments.push(name);
                }
            }
        }
        for predicate in items(&generics["where_predicates"]) {
            let ("bound_predicate", predicate) = variant(predicate) else {
                panic!("teach this module the predicate {predicate}");
            };
            let (ty, bounds) = (
                self.ty(&predicate["type"]),
                self.bounds(&predicate["bounds"]),
            );
            result.predicates.push(format!("{ty}: {bounds}"));
        }
        result
    }
}
