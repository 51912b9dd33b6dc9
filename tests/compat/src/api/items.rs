//! For each kind of item, code that compiles only while the item is as it was released.

use serde_json::Value;

use super::syntax::{Generics, Printer};
use super::variant;
use crate::json::{items, text};

/// Traits that no stable program can name, or that serve only a derive macro.
const INTERNAL_TRAITS: &[&str] = &[
    "std::marker::Freeze",
    "std::marker::StructuralPartialEq",
    "std::marker::UnsafeUnpin",
    "std::ops::Drop",
    "bitflags::PublicFlags",
    "zerocopy::KnownLayout",
    "zerocopy::TryFromBytes",
];

/// The checks of the item at a public path, and of its members.
pub(super) fn checks<'a>(printer: &Printer<'a>, path: &str, item: &'a Value) -> Vec<String> {
    let (kind, inner) = variant(&item["inner"]);
    let generics = printer.generics(&inner["generics"]);
    let ty = format!("{path}{}", generics.application());
    let printer = &printer.with_this(&ty);
    let mut checks = match kind {
        "module" => Vec::new(),
        "function" => vec![call(printer, &Generics::default(), path, item)],
        "constant" => vec![format!("const _: {} = {path};", printer.ty(&inner["type"]))],
        "type_alias" => {
            let body = format!("let _: {} = value;", printer.ty(&inner["type"]));
            vec![function(
                "alias",
                &generics,
                &format!("(value: {ty})"),
                &body,
            )]
        }
        "struct" => {
            let arm = match_arm(printer, path, item, &inner["kind"]);
            vec![match_value(&generics, &ty, &[arm])]
        }
        "enum" => {
            let mut arms: Vec<_> = printer
                .items(&inner["variants"])
                .map(|case| {
                    let path = format!("{path}::{}", text(&case["name"]));
                    match_arm(printer, &path, case, &case["inner"]["variant"]["kind"])
                })
                .collect();
            if is_non_exhaustive(item) || inner["has_stripped_variants"] == true {
                arms.push("_ => {}".into());
            }
            vec![match_value(&generics, &ty, &arms)]
        }
        "trait" => trait_checks(printer, &generics, &ty, inner),
        _ => panic!("teach this module to check {path}, which is a {kind}"),
    };
    for block in printer.items(&inner["impls"]) {
        checks.extend(impl_checks(printer, &generics, &block["inner"]["impl"]));
    }
    // The workspace builds bitflags twice, so the program cannot name that crate's own items.
    checks.retain(|check| !check.contains("bitflags::"));
    checks
}

fn function(name: &str, generics: &Generics, signature: &str, body: &str) -> String {
    let (declaration, clause) = (generics.declaration(), generics.clause());
    format!("fn {name}{declaration}{signature}{clause} {{ {body} }}")
}

fn is_non_exhaustive(item: &Value) -> bool {
    items(&item["attrs"]).any(|attribute| attribute == "non_exhaustive")
}

fn match_value(generics: &Generics, ty: &str, arms: &[String]) -> String {
    let body = format!("match value {{\n    {}\n}}", arms.join("\n    "));
    function("fields", generics, &format!("(value: &{ty})"), &body)
}

/// Matches a struct or variant with the released fields, and no others if it could be built.
fn match_arm<'a>(printer: &Printer<'a>, path: &str, item: &Value, kind: &'a Value) -> String {
    let (shape, inner) = variant(kind);
    let is_open = is_non_exhaustive(item)
        || inner["has_stripped_fields"] == true
        || items(inner).any(Value::is_null);
    let (mut bindings, mut body) = (Vec::new(), String::new());
    for field in printer.items(inner.get("fields").unwrap_or(inner)) {
        let (name, ty) = (
            text(&field["name"]),
            printer.ty(&field["inner"]["struct_field"]),
        );
        bindings.push((name, format!("_{name}")));
        // A raw pointer admits no coercion through `Deref`, as a reference would.
        body += &format!("let _: *const {ty} = &raw const *_{name}; ");
    }
    let named = bindings
        .iter()
        .map(|(name, binding)| format!("{name}: {binding}, "));
    let pattern = match shape {
        _ if is_open => format!("{path} {{ {}.. }}", named.collect::<String>()),
        "tuple" => {
            let bindings: Vec<_> = bindings.iter().map(|(_, binding)| &binding[..]).collect();
            format!("{path}({})", bindings.join(", "))
        }
        _ if inner.is_null() => path.into(),
        _ => format!("{path} {{ {}}}", named.collect::<String>()),
    };
    format!("{pattern} => {{ {body}}}")
}

/// A function with the released signature, which passes its arguments on to today's.
fn call(printer: &Printer, outer: &Generics, callee: &str, item: &Value) -> String {
    let inner = &item["inner"]["function"];
    let own = printer.generics(&inner["generics"]);
    let mut generics = outer.clone().and(own.clone());
    let (mut result, mut inputs, mut names) = (printer.clone(), Vec::new(), Vec::new());
    for (index, input) in items(&inner["sig"]["inputs"]).enumerate() {
        // Outside an `impl`, the result would not borrow from the receiver by default.
        let receiver = input[1]["borrowed_ref"]
            .as_object()
            .filter(|_| input[0] == "self");
        let is_elided_receiver = receiver.is_some_and(|to| to["lifetime"].is_null());
        if is_elided_receiver {
            result = printer.with_elided("'this");
            generics.lifetimes.push("'this".into());
        }
        let printer = if is_elided_receiver { &result } else { printer };
        inputs.push(format!("a{index}: {}", printer.ty(&input[1])));
        names.push(format!("a{index}"));
    }
    let signature = format!(
        "({}){}",
        inputs.join(", "),
        result.output(&inner["sig"]["output"])
    );
    let body = format!("{callee}{}({})", own.turbofish(), names.join(", "));
    let qualifiers: String = ["const", "async", "unsafe"]
        .into_iter()
        .filter(|word| inner["header"][format!("is_{word}")] == true)
        .flat_map(|word| [word, " "])
        .collect();
    qualifiers + &function(text(&item["name"]), &generics, &signature, &body)
}

fn impl_checks<'a>(printer: &Printer<'a>, of_type: &Generics, block: &'a Value) -> Vec<String> {
    if !block["blanket_impl"].is_null() || block["is_negative"] == true {
        return Vec::new();
    }
    // The block's elided lifetimes are not those of its functions.
    let header = printer.with_elided("'of");
    let this = header.ty(&block["for"]);
    let implemented = block["trait"]
        .as_object()
        .map(|_| header.path(&block["trait"]));
    let printer = &printer.with_this(&this);
    let mut generics = printer.generics(&block["generics"]);
    if this.contains("'of")
        || implemented
            .as_ref()
            .is_some_and(|name| name.contains("'of"))
    {
        generics.lifetimes.push("'of".into());
    }

    if generics.parameters.is_empty() {
        // Derive macros add conditions on the fields, which are no concern of a user's.
        generics.predicates.clear();
    } else if block["is_synthetic"] == true {
        // rustdoc leaves the type's own bounds out of an auto trait's conditions.
        let bounded = of_type
            .parameters
            .iter()
            .filter(|text| !text.starts_with("const "));
        generics.predicates.extend(bounded.cloned());
    }

    let Some(implemented) = implemented else {
        let members = printer.items(&block["items"]).map(|member| {
            let path = format!("<{this}>::{}", text(&member["name"]));
            match variant(&member["inner"]) {
                ("assoc_const", constant) => {
                    let signature = format!(
                        "() -> {}",
                        printer.with_elided("'static").ty(&constant["type"])
                    );
                    function("constant", &generics, &signature, &path)
                }
                _ => call(printer, &generics, &path, member),
            }
        });
        return members.collect();
    };
    if INTERNAL_TRAITS.contains(&printer.name(&block["trait"]).as_str()) {
        return Vec::new();
    }
    let mut needs = generics.clone();
    needs.predicates.push(format!("{this}: {implemented}"));
    // A false condition is an error at once, unless it is generic: then only a call shows it.
    let mut checks = vec![if generics.declaration().is_empty() {
        function("implements", &needs, "()", "")
    } else {
        let signature = format!("(value: &{this})");
        let body = format!("needs{}(value)", generics.turbofish());
        function("needs", &needs, &signature, "") + &function("has", &generics, &signature, &body)
    }];
    for member in printer.items(&block["items"]) {
        let ("assoc_type", alias) = variant(&member["inner"]) else {
            continue;
        };
        let own = printer.generics(&alias["generics"]);
        let (name, ty) = (text(&member["name"]), printer.ty(&alias["type"]));
        let projected = format!("<{this} as {implemented}>::{name}{}", own.application());
        let signature = format!("(value: *const {projected}) -> *const {ty}");
        checks.push(function(
            "associated",
            &generics.clone().and(own),
            &signature,
            "value",
        ));
    }
    checks
}

/// A user's calls of a trait's methods, and a user's implementation of it.
fn trait_checks<'a>(
    printer: &Printer<'a>,
    generics: &Generics,
    name: &str,
    inner: &'a Value,
) -> Vec<String> {
    let generics = generics.clone().and(Generics {
        parameters: vec![format!("This: {name}")],
        ..Generics::default()
    });
    let (caller, implementer) = (printer.with_this("This"), printer.with_this("Self"));
    let (mut checks, mut members) = (Vec::new(), String::new());
    for member in printer.items(&inner["items"]) {
        let member_name = text(&member["name"]);
        let (kind, member_inner) = variant(&member["inner"]);
        let own = implementer.generics(&member_inner["generics"]);
        let original = format!("<This as {name}>::{member_name}");
        if kind == "assoc_type" {
            let (declared, applied) = (own.declaration(), own.application());
            members += &format!("type {member_name}{declared} = {original}{applied}; ");
            continue;
        }
        checks.push(call(&caller, &generics, &original, member));
        if member_inner["has_body"] == false {
            let inputs: Vec<_> = items(&member_inner["sig"]["inputs"])
                .map(|input| {
                    let pattern = if input[0] == "self" { "self" } else { "_" };
                    format!("{pattern}: {}", implementer.ty(&input[1]))
                })
                .collect();
            let output = implementer.output(&member_inner["sig"]["output"]);
            let signature = format!("({}){output}", inputs.join(", "));
            members += &(function(member_name, &own, &signature, "loop {}") + " ");
        }
    }
    let (declaration, clause) = (generics.declaration(), generics.clause());
    checks.push(format!(
        "struct User<This>(This); impl{declaration} {name} for User<This>{clause} {{ {members}}}"
    ));
    let has_types = printer
        .items(&inner["items"])
        .any(|member| member["inner"].get("assoc_type").is_some());
    if inner["is_dyn_compatible"] == true && !has_types {
        checks.push(function(
            "object",
            &generics,
            &format!("(_: &dyn {name})"),
            "",
        ));
    }
    checks
}
